"""Settle the bounds that inputs must stay inside."""

import math
from typing import Literal

import numpy as np

from robustcli.data.samples import Samples
from robustcli.errors import InputError
from robustcli.threats import Bounds


def _observed(samples: Samples) -> tuple[float, float]:
    low, high = math.inf, -math.inf
    for block in samples.blocks():
        x = block.inputs().flatten(1)
        ends = float(x.min()), float(x.max())
        if not math.isfinite(ends[1] - ends[0]):
            row = block.index[int(x.isfinite().all(1).byte().argmin())]
            raise InputError(f"Row {row} of x holds NaN or infinity. Mend or remove that sample.")
        low, high = min(low, ends[0]), max(high, ends[1])
    return low, high


def settle_bounds(samples: Samples, asked: tuple[float, float] | Literal["auto", "none"]) -> Bounds:
    """The bounds that were asked for, checked against the data, or else those that it implies."""
    as_bytes = samples.source.dtype == np.uint8
    low, high = (0.0, 1.0) if as_bytes and asked == "auto" else _observed(samples)
    seen = f"The data spans {low:g} to {high:g}"
    if isinstance(asked, tuple):
        if as_bytes and asked[1] >= 255:
            raise InputError(f"{seen}, as bytes are divided by 255. Leave --bounds out.")
        if low < np.float32(asked[0]) or high > np.float32(asked[1]):
            raise InputError(
                f"{seen}, outside the bounds {asked[0]:g},{asked[1]:g}. "
                "Give --bounds that hold it, or --bounds none."
            )
        return Bounds(*asked)
    if asked == "auto":
        table = len(samples.shape) == 1
        if low >= 0 and high <= 1 and (not table or low == 0 or high == 1):
            return Bounds(0.0, 1.0)
        if not table:
            raise InputError(
                f"{seen}, so its valid range is unknown. Give --bounds LOW,HIGH or --bounds none. "
                "If it is normalised, store the raw values and normalise inside the model."
            )
    return Bounds(spread=high - low or 1.0)
