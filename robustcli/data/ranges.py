"""Settle the bounds that inputs must stay inside."""

from typing import Literal

import numpy as np

from robustcli.data.samples import Samples
from robustcli.errors import InputError
from robustcli.threats import Bounds


def settle_bounds(
    samples: Samples, low: float, high: float, asked: tuple[float, float] | Literal["auto", "none"]
) -> Bounds:
    """The bounds that were asked for, or else those implied by data from `low` to `high`."""
    as_bytes = samples.source.dtype == np.uint8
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
        table = len(samples.shape) == 1 and not as_bytes
        if low >= 0 and high <= 1 and (not table or low == 0 or high == 1):
            return Bounds(0.0, 1.0)
        if not table:
            raise InputError(
                f"{seen}, so its valid range is unknown. Give --bounds LOW,HIGH or --bounds none. "
                "If it is standardised, give the --mean and --std that were used."
            )
    return Bounds(spread=high - low or 1.0)
