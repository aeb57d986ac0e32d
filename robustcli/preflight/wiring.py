"""Connect samples to a module: their layout, its normalisation, its scores and its classes."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from robustcli.config import Config
from robustcli.data.classes import number_labels, read_classes
from robustcli.data.samples import Samples
from robustcli.findings import Findings
from robustcli.models.classifier import Classifier
from robustcli.models.loaded import Loaded
from robustcli.models.neighbours import Neighbours
from robustcli.models.outputs import class_scores, parts
from robustcli.models.precision import NoHalves
from robustcli.models.statistics import Statistics
from robustcli.preflight.layout import Layout, Shape, accepted_layouts
from robustcli.preflight.references import reference_head
from robustcli.preflight.scores import candidates, choose_output, read_logits

PROBED = 16
# Inputs of more values than this come with heavy models, which are probed on fewer.
_LARGE = 30_000


def probe_of(samples: Samples) -> Samples:
    """The few samples that a model is probed on."""
    return samples.draw(PROBED if math.prod(samples.shape) <= _LARGE else 4, 0)


@dataclass(frozen=True)
class Wiring:
    """How shaped, raw inputs reach a module, and which of its outputs comes back."""

    module: nn.Module
    dtype: torch.dtype
    statistics: Statistics | None
    input_shape: Shape
    half: bool
    output: str = ""
    # What classifies an encoder's embeddings.
    head: Neighbours | None = None

    def inputs(self, x: Tensor) -> Tensor:
        """What the module is called with."""
        x = self.statistics.apply(x) if self.statistics else x
        return x.reshape(len(x), *self.input_shape).to(self.dtype)

    def outputs(self, x: Tensor) -> object:
        """All that the module returns."""
        with NoHalves() if self.half else nullcontext():
            return self.module(self.inputs(x))

    def __call__(self, x: Tensor) -> Tensor:
        scores = class_scores(dict(parts(self.outputs(x)))[self.output], len(x))
        return self.head(scores) if self.head else scores


@dataclass(frozen=True)
class Connected:
    """Samples in the model's layout and numbering, and the model ready to give logits for them."""

    samples: Samples
    model: Classifier
    wiring: Wiring
    names: dict[int, str]
    # The other layouts that the model runs on.
    others: Iterator[Layout]
    # Whether it gives one score, whose threshold was assumed.
    guessed_threshold: bool


def _fitting(run: Callable[[Tensor], Any], x: Tensor, batch_size: int | None) -> list[Any]:
    """`run` on batches of `x` that fit in memory."""
    results: list[Any] = []

    def forward(part: Tensor) -> Tensor:
        results.append(run(part))
        return part.flatten(1)

    size = min(batch_size or PROBED, PROBED)
    Classifier(forward, tuple(x.shape[1:]), x.device, size).logits(x.flatten(1))
    return results


def connect(
    loaded: Loaded,
    statistics: Statistics | None,
    samples: Samples,
    config: Config,
    device: torch.device,
    findings: Findings,
) -> Connected:
    """Find out, on a few samples, how to get logits from the model."""
    module, probe = loaded.module, probe_of(samples)
    x = probe.read()[0].to(device)
    doubles = any(p.dtype == torch.float64 for p in module.parameters())
    dtype = torch.float64 if doubles else torch.float32

    def scores(x: Tensor, layout: Layout) -> dict[str, Tensor]:
        wiring = Wiring(module, dtype, statistics, layout.input_shape, loaded.half)
        found = _fitting(
            lambda part: candidates(wiring.outputs(part), len(part)),
            layout.step(x).contiguous(),
            config.batch_size,
        )
        names = [name for name in found[0] if all(name in one for one in found)]
        return {name: torch.cat([one[name] for one in found]) for name in names}

    # Five, so that the batch axis is not mistaken for one of up to four channels.
    five = x.repeat(5, *[1] * (x.dim() - 1))[:5]
    layouts = accepted_layouts(x, samples.source.decoded, loaded.shape, partial(scores, five))
    layout = next(layouts)
    wiring = Wiring(module, dtype, statistics, layout.input_shape, loaded.half)
    if loaded.settle:
        loaded.settle(wiring.inputs(layout.step(x).contiguous()))
    found = scores(five, layout)
    if len(found) > 1:
        probe = samples.draw(min(4 * PROBED, samples.block_size), 0)
        found = scores(probe.read()[0].to(device), layout)
    given, own_names = config.classes, loaded.names

    @cache
    def known(classes: int) -> Mapping[str, int]:
        own = own_names if own_names and len(own_names) == classes else []
        return read_classes(given, classes) if given else read_classes(own)

    def numbered(samples: Samples, classes: int, findings: Findings) -> Samples:
        if (names := samples.source.names) is None:
            return samples
        numbering = number_labels(names, classes, known(classes), bool(given), findings)
        return replace(samples, numbering=numbering)

    name = choose_output(
        found, config.output, lambda k: numbered(probe, k, Findings()).read()[1], findings
    )
    wiring = replace(wiring, output=name)
    points = layout.step(x).flatten(1)
    model = Classifier(wiring, layout.shape, device, min(config.batch_size or PROBED, PROBED))
    if config.reference:
        head, own_names = reference_head(model, loaded, samples.then(layout.step), config, findings)
        model.forward = wiring = replace(wiring, head=head)
        known.cache_clear()
    guessed = read_logits(model, points, "logits" if config.reference else config.scores, findings)
    samples = numbered(samples, model.classes, findings).then(layout.step)
    names = {number: name for name, number in known(model.classes).items()}
    if samples.numbering is not None and samples.source.names is not None:
        names = dict(zip(samples.numbering.tolist(), samples.source.names, strict=True)) | names
    return Connected(samples, model, wiring, names, layouts, guessed)
