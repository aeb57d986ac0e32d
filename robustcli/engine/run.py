"""An audit from start to finish."""

from collections.abc import Callable
from contextlib import ExitStack

from robustcli.budgets import format_budget
from robustcli.config import Config
from robustcli.data.samples import Samples
from robustcli.engine.blocks import BlockRun, Plan
from robustcli.engine.ladder import choose_ladder
from robustcli.engine.outcome import Key, Outcome, join
from robustcli.engine.planning import choose_attacks, make_plan
from robustcli.errors import InputError
from robustcli.memory import return_freed_memory
from robustcli.models.classifier import Classifier
from robustcli.preflight.subject import open_subject, prepare_attacks
from robustcli.report.folder import ResultFolder
from robustcli.report.record import Report
from robustcli.report.summary import summarise
from robustcli.threats import THREATS

# Told the share of the work that is done, from 0 to 1.
Progress = Callable[[float], None]


def run_audit(
    config: Config, model: object = None, data: object = None, progress: Progress | None = None
) -> Report:
    """Audit the model and data of `config`, or the objects given in their place."""
    attacks = choose_attacks(config)
    with open_subject(config, model, data) as subject, ExitStack() as stack:
        classifier, findings, listed = subject.model, subject.findings, config.budgets
        plan = make_plan(config, attacks, listed, subject.bounds)
        if config.target is not None and config.target >= classifier.classes:
            raise InputError(
                f"The target is {config.target}, but the model scores {classifier.classes} "
                "classes, numbered from 0. Choose one of those."
            )
        prepare_attacks(subject, any(attack.gradients for attack in attacks.values()))
        folder = None
        if config.out:
            folder = ResultFolder(config.out, config.save_examples, subject.wiring.input_shape)
            stack.enter_context(folder)
        if not plan.columns:
            norms = [n for n in THREATS if any(n in attack.norms for attack in attacks.values())]
            listed = choose_ladder(subject, norms)
            plan = make_plan(config, attacks, listed, subject.bounds)
            flags = (f"--{n} {','.join(map(format_budget, eps))}" for n, eps in listed.items())
            findings.info(
                "budgets-chosen",
                f"No budgets were given, so these were chosen to span the curve: {' '.join(flags)}",
            )
        if "search" not in attacks:
            findings.warning(
                "no-search",
                "Only the named attacks ran, so the worst case may overstate robustness. "
                "Add --attack search for a number to rely on.",
            )
        classifier.forward_passes = classifier.backward_passes = 0
        outcome = _attack_blocks(
            classifier, plan, subject.samples, folder, progress or (lambda _: None)
        )
        if classifier.undefined:
            findings.error(
                "nan-scores",
                f"The model returned NaN for {classifier.undefined:,} perturbed inputs, which "
                "stalls the attacks. Give --bounds that keep inputs where it is defined.",
            )
        report = summarise(config, plan, listed, outcome, classifier, findings)
        if folder:
            folder.finish(report, outcome)
    return report


def _attack_blocks(
    model: Classifier, plan: Plan, samples: Samples, folder: ResultFolder | None, progress: Progress
) -> Outcome:
    blocks = samples.blocks()
    # Rough shares of the time, so that the estimate of what is left is of use in the first block.
    weights = {key: 4 if plan.attacks[key[1]].cumulative else 1 for key in plan.steps}
    total = sum(weights.values()) * len(blocks) * (1 if plan.target is None else 2)
    done = 0

    def advance(step: Key) -> None:
        nonlocal done
        done += weights[step]
        progress(done / total)

    progress(0.0)
    outcomes = []
    for block in blocks:
        outcome, examples = BlockRun(model, plan, block, advance).run()
        outcomes.append(outcome)
        if folder:
            folder.add(examples)
        return_freed_memory()
    return join(outcomes)
