"""Lengths of time, as callers give them."""

import math
from datetime import timedelta

from runjournal.errors import InvalidSetting

Duration = float | timedelta


def seconds(what: str, duration: Duration | None) -> float | None:
    """0 turns a limit off."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if value is not None and not (
        isinstance(value, int | float) and math.isfinite(value) and 0 <= value < 2**31
    ):
        raise InvalidSetting(
            f"{what} is a number of seconds or a timedelta, from 0 to 68 years; not {duration!r}"
        )
    return value
