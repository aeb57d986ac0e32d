"""Normalise exactly once, inside the model, so that budgets mean input units."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from robustcli.config import Config
from robustcli.data.samples import Samples
from robustcli.errors import InputError
from robustcli.findings import Findings
from robustcli.models.loaded import Loaded
from robustcli.models.statistics import Statistics
from robustcli.preflight.sanity import SAMPLES

_SLOP = 1e-4


def declared_statistics(config: Config, loaded: Loaded) -> Statistics | None:
    """Those that were given, or else those that came with the model."""
    if not config.mean and not config.std:
        return loaded.statistics
    own = loaded.statistics
    given = Statistics(config.mean or (0.0,), config.std or (1.0,))
    if own and not config.weights:
        zero_and_one = torch.arange(2.0)[:, None].expand(2, len(own.mean))
        if not torch.allclose(own.apply(zero_and_one), given.apply(zero_and_one), atol=0.02):
            raise InputError(
                f"The model comes with its own normalisation, {own}. Leave out --mean and --std."
            )
    return given


def in_raw_units(
    samples: Samples, statistics: Statistics | None, config: Config, findings: Findings
) -> Samples:
    """The samples, with `statistics` undone if they were stored with those already applied."""
    if not statistics or samples.source.dtype == np.uint8 or config.bounds == "none":
        return samples
    low, high = (0.0, 1.0) if isinstance(config.bounds, str) else config.bounds
    slop = _SLOP * (high - low)
    x = replace(samples, numbering=None).draw(min(SAMPLES, samples.block_size), 0).read()[0]
    if x.min() >= low and x.max() <= high:
        return samples
    try:
        least, most = statistics.undo(x).aminmax()
    except InputError:  # They fit no axis, which is reported once the layout is known.
        return samples
    # Data in another range can fall inside the bounds by luck, but then it stays clear of them.
    if not -slop <= min(least - low, high - most) <= 0.1 * (high - low):
        return samples

    def undo(x: Tensor) -> Tensor:
        raw = statistics.undo(x)
        inside = raw.clamp(low, high)
        return inside.where((raw - inside).abs() <= slop, raw)

    findings.info(
        "data-standardised",
        f"The data spans {x.min():.3g} to {x.max():.3g}, as it was stored with {statistics} "
        f"applied. That was undone, so budgets are on inputs in [{low:g}, {high:g}].",
    )
    return samples.then(undo)
