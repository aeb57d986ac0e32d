"""Open a model and its data, and get them ready to be attacked."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from robustcli.config import Config
from robustcli.data.opening import open_source
from robustcli.data.ranges import settle_bounds
from robustcli.data.samples import Samples
from robustcli.errors import InputError
from robustcli.findings import Findings
from robustcli.models import routes
from robustcli.models.classifier import Classifier
from robustcli.models.devices import borrowed, choose_device
from robustcli.models.loaded import Loaded
from robustcli.models.loading import load_model
from robustcli.preflight.agreement import arranged, check_agreement, check_labels
from robustcli.preflight.gradients import choose_route
from robustcli.preflight.steadiness import measure_steadiness, pinned, repeats
from robustcli.preflight.tuning import tune
from robustcli.preflight.wiring import Wiring, connect, probe_of
from robustcli.threats import Bounds


@dataclass(frozen=True)
class Subject:
    """A model that gives logits for `samples`, and what was learned on the way."""

    config: Config
    loaded: Loaded
    wiring: Wiring
    model: Classifier
    samples: Samples
    bounds: Bounds
    # Class names, where they are known.
    names: dict[int, str]
    # Of the audited inputs and their labels.
    data_hash: str
    findings: Findings
    # Keeps the data open and the models borrowed.
    stack: ExitStack

    @property
    def probe(self) -> Tensor:
        """A few flat samples."""
        return probe_of(self.samples).read()[0].flatten(1).to(self.model.device)


@contextmanager
def open_subject(config: Config, model: object = None, data: object = None) -> Iterator[Subject]:
    """The model and data of `config`, or the objects given in their place."""
    model, data = config.model if model is None else model, config.data if data is None else data
    if model is None:
        raise InputError("No model was given. Add --model FILE.py:NAME.")
    if data is None:
        raise InputError("No data was given. Add --data FILE.npz.")
    device, findings = choose_device(config.device), Findings(config.waive)
    loaded = load_model(
        model, findings, weights=config.weights, arguments=config.model_args, trust=config.trust
    )
    with ExitStack() as stack:
        source = open_source(data, config, loaded.resize, findings, stack)
        samples = Samples(source, np.arange(source.count))
        samples = samples.draw(config.n, config.seed) if config.n else samples
        stack.enter_context(borrowed(loaded.module, device))
        found, trial = arranged(loaded, samples.take(slice(config.first)), config, device, findings)
        bounds, data_hash = _scan(found.samples, found.model.classes, config)
        check_agreement(found, trial, config, loaded.bare, findings)
        subject = Subject(
            config,
            loaded,
            found.wiring,
            found.model,
            found.samples,
            bounds,
            found.names,
            data_hash,
            findings,
            stack,
        )
        measure_steadiness(subject.model, subject.probe, config.draws, findings)
        yield subject


def _scan(samples: Samples, classes: int, config: Config) -> tuple[Bounds, str]:
    """Read every sample once, so that a bad one stops the run before any attack does."""
    low, high, inputs, labels = math.inf, -math.inf, hashlib.sha256(), hashlib.sha256()
    for block in samples.blocks():
        x, y = block.read()
        check_labels(block, y, classes)
        low, high = min(low, float(x.min())), max(high, float(x.max()))
        inputs.update(x.numpy().data)
        labels.update(y.numpy().tobytes())
    digest = hashlib.sha256(inputs.digest() + labels.digest()).hexdigest()
    return settle_bounds(samples, low, high, config.bounds), digest


def prepare_attacks(subject: Subject, gradients: bool) -> None:
    """Find a route to `gradients` if the attacks use them, and tune how the model is run."""
    config, model, points = subject.config, subject.model, subject.probe
    if config.surrogate:
        model.route = routes.through(_surrogate(subject).forward)
    forward, draws = model.forward, model.draws
    model.forward, model.draws = pinned(forward) if model.noise else forward, 1
    if not gradients:
        model.route = lambda model, x: model.forward(x.detach())
    elif not config.surrogate:
        steady = not model.noise or repeats(model, points)
        choose_route(model, points, subject.bounds, steady, subject.findings)
    tune(model, points, config.batch_size, draws, subject.wiring.dtype == torch.float64)
    model.forward, model.draws = forward, draws
    model.forward_passes = model.backward_passes = model.undefined = 0


def _surrogate(subject: Subject) -> Classifier:
    """The stand-in for gradients. It takes what the model takes, and scores the same classes."""
    config, device = subject.config, subject.model.device
    loaded = load_model(config.surrogate, Findings(), trust=config.trust)
    subject.stack.enter_context(borrowed(loaded.module, device))
    statistics = loaded.statistics or subject.wiring.statistics
    plain = config.model_copy(update={"output": None, "scores": None})
    stand_in = connect(loaded, statistics, subject.samples, plain, device, Findings()).model
    if (stand_in.shape, stand_in.classes) != (subject.model.shape, subject.model.classes):
        raise InputError(
            f"The surrogate maps shape {stand_in.shape} to {stand_in.classes} classes, but the "
            f"model maps {subject.model.shape} to {subject.model.classes}. Make them agree."
        )
    points = subject.probe
    if not stand_in.gradient(points, lambda logits, _: logits.amax(1), None)[2].any():
        raise InputError("The surrogate has no gradient. Give a differentiable model.")
    subject.findings.info(
        "surrogate", f"Gradients come from {config.surrogate}. The real model judges each example."
    )
    return stand_in
