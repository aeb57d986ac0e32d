"""Run the attacks on one block. Its result depends on the plan and its own samples alone."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from robustcli.data.samples import Samples
from robustcli.data.source import Whole
from robustcli.engine.attack import Attack
from robustcli.engine.goals import Goal, TargetClass, WrongClass
from robustcli.engine.ledger import Column, Ledger
from robustcli.engine.outcome import Distances, Floats, Key, Outcome
from robustcli.engine.randomness import Randomness, seeded
from robustcli.engine.task import Block, Effort, Task
from robustcli.errors import InputError, RunError, describe
from robustcli.models.classifier import LEAST_LEAD, Classifier
from robustcli.models.devices import seed_everything
from robustcli.report.record import Cost

# By norm: the data rows that were broken, and the closest example for each.
Examples = dict[str, tuple[Whole, Tensor]]
_CLEAN_DRAWS = 256
_PAST_NOISE = 0.25


@dataclass(frozen=True)
class Plan:
    """What is done to every block."""

    attacks: Mapping[str, Attack]
    columns: Mapping[str, Column]
    effort: Effort
    seed: int
    target: int | Literal["next"] | None = None

    @property
    def steps(self) -> list[Key]:
        """Each norm and attack, in running order."""
        return [
            (norm, name)
            for name, attack in self.attacks.items()
            for norm in reversed(list(self.columns))
            if norm in attack.norms
        ]


def clean_logits(model: Classifier, x: Tensor, seed: int, samples: Samples) -> Tensor:
    """The model's answer for one block. A random model's draws start afresh, and are many."""
    if not model.noise:
        return model.logits(x)
    seed_everything(seeded(seed, int(samples.index[0])).initial_seed())
    return torch.stack([model.logits(x) for _ in range(-(-_CLEAN_DRAWS // model.draws))]).mean(0)


class BlockRun:
    """One block on its way through a plan. `advance` is called after each step."""

    def __init__(
        self, model: Classifier, plan: Plan, samples: Samples, advance: Callable[[Key], None]
    ) -> None:
        self._model, self._plan, self._samples, self._advance = model, plan, samples, advance
        x, labels = samples.read()
        self._x, self._labels = x.flatten(1).to(model.device), labels.to(model.device)
        self._logits = clean_logits(model, self._x, plan.seed, samples)
        self._costs: dict[Key, Cost] = defaultdict(Cost)
        self._tallies: dict[Key, Counter[str]] = defaultdict(Counter)
        if not (sound := self._logits.amax(1).isfinite()).all():
            raise InputError(
                f"{samples.source.where(samples.index[int(sound.byte().argmin())])} gets NaN or "
                "infinite scores from the model. Check that sample and the weights."
            )

    def run(self) -> tuple[Outcome, Examples]:
        """Attack every sample that is right when clean."""
        predictions = self._logits.argmax(1)
        right = predictions == self._labels
        block = self._block(WrongClass, self._labels, right)
        targets = targeted = None
        if (target := self._plan.target) is not None:
            following = (self._labels + 1) % self._logits.shape[1]
            classes = following if target == "next" else torch.full_like(following, target)
            eligible = right & (classes != self._labels)
            aimed = self._block(TargetClass, classes, eligible)
            targets, targeted = classes.cpu().numpy(), self._attack(aimed, eligible)
            for norm, examples in aimed.ledger.examples.items():  # The target is a wrong class.
                block.ledger.judge("targeted", norm, eligible[right].nonzero()[:, 0], examples)
            self._tallies.clear()
        outcome = Outcome(
            self._samples.index,
            self._labels.cpu().numpy(),
            predictions.cpu().numpy(),
            self._attack(block, right),
            targets,
            targeted,
            self._costs,
            self._tallies,
        )
        index, examples_by_norm = outcome.index[outcome.untargeted.tried], {}
        for norm, closest in block.ledger.closest.items():
            found = closest.isfinite()
            points = block.ledger.examples[norm][found]
            examples_by_norm[norm] = index[found.cpu().numpy()], points.cpu()
        return outcome, examples_by_norm

    def _block(self, kind: type[Goal], classes: Tensor, chosen: Tensor) -> Block:
        x, logits = self._x[chosen], self._logits[chosen]
        slack = (logits.amax(1).abs() * LEAST_LEAD).clamp_min(self._model.rounding)
        # On a random model, an attack must aim past the boundary for a test to tell.
        goal = kind(classes[chosen], slack + _PAST_NOISE * self._model.noise)
        index = self._samples.index[chosen.cpu().numpy()]
        return Block(index, x, logits, Ledger(self._model, x, goal, self._plan.columns))

    def _attack(self, block: Block, chosen: Tensor) -> Distances:
        ledger, tried = block.ledger, chosen.cpu().numpy()

        def spread(values: Tensor) -> Floats:
            full = np.full(len(tried), math.inf)
            full[tried] = values.cpu().numpy()
            return full

        by_attack = {}
        for norm, name in (steps := self._plan.steps):
            cumulative = self._plan.attacks[name].cumulative
            if len(block.x) and (cumulative or any(self._plan.columns[norm].budgets)):
                self._step(block, norm, name)
            self._advance((norm, name))
            # A cumulative column is read when its attack has been through every norm.
            for key in steps:
                if key[1] == name:
                    by_attack[key] = spread(
                        ledger.closest[key[0]] if cumulative else ledger.distance[key]
                    )
        return Distances(
            tried,
            {norm: spread(closest) for norm, closest in ledger.closest.items()},
            by_attack,
            {key: spread(ledger.distance[key]) for key in steps},
            {key: spread(ledger.changed[key]) for key in steps},
        )

    def _step(self, block: Block, norm: str, name: str) -> None:
        plan, model = self._plan, self._model
        attack, column = plan.attacks[name], plan.columns[norm]
        generator = seeded(plan.seed, int(self._samples.index[0]), name, norm)
        task = Task(
            block,
            name,
            column.threat,
            tuple(eps for eps in column.budgets if eps > 0),
            Randomness(generator, block.x.shape[1], model.device),
            plan.effort,
            attack.cumulative,
            self._tallies[norm, name],
        )
        forward, backward, start = model.forward_passes, model.backward_passes, time.perf_counter()
        try:
            attack.run(task)
        except (InputError, RunError):
            raise
        except (Exception, SystemExit) as error:
            raise RunError(f"The attack '{name}' failed in {norm} ({describe(error)}).") from error
        if not block.x.equal(block.ledger.x.to(block.x.device)):
            raise RunError(f"The attack '{name}' changed task.x. It must work on a copy.")
        self._costs[norm, name] += Cost(
            forward=model.forward_passes - forward,
            backward=model.backward_passes - backward,
            seconds=time.perf_counter() - start,
        )
