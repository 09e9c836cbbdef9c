"""Prints each figure beside its target, and keeps it in a JSON file."""

import json
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.measuring import Cost, scale
from benchmarks.targets import target_of

Figure = dict[str, Any]

# The part that is running, and what its names begin with on another store.
part = ""
prefix = ""


def path() -> Path:
    return Path(__file__).absolute().with_name("figures.json" if scale() == 1 else "figures-scaled.json")


def load() -> list[Figure]:
    return json.loads(path().read_text()) if path().exists() else []


def _save(figures: list[Figure]) -> None:
    (new := path().with_name("figures-new.json")).write_text(json.dumps(figures, indent=1) + "\n")
    new.replace(path())


def begin(name: str) -> None:
    """Forgets the part's earlier figures, so that none outlives a failure."""
    global part
    part = name
    _save([figure for figure in load() if figure["part"] != name])


def missed(figure: Figure) -> bool:
    target = figure["target"] or {}
    return not target.get("at least", -math.inf) <= figure["value"] <= target.get("at most", math.inf)


def number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def line(figure: Figure) -> str:
    target = "".join(f"{bound} {number(limit)}" for bound, limit in (figure["target"] or {}).items())
    text = f"{figure['name']:<76} {number(figure['value']):>10} {figure['unit']:<10} {target}"
    return f"{text}  MISSED" if missed(figure) else text.rstrip()


def report(name: str, value: float, unit: str) -> None:
    if math.isnan(value):
        return
    name = prefix + name
    figure = {"part": part, "name": name, "value": value, "unit": unit, "target": target_of(name)}
    _save([*(other for other in load() if other["name"] != name), figure])
    print(line(figure), flush=True)


def report_time(name: str, seconds: float) -> None:
    report(name, seconds * 1000, "ms")


def report_memory(name: str, peak_mb: float) -> None:
    report(f"{name}, memory", peak_mb, "MB")


def report_rate(name: str, amount: float, cost: Cost, unit: str = "events/s") -> None:
    report(name, amount / cost.seconds, unit)
    report_memory(name, cost.peak_mb)


def report_delays(name: str, seconds: Sequence[float]) -> None:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    report_time(f"{name}, p50", cuts[49])
    report_time(f"{name}, p99", cuts[98])


def report_growth(name: str, usual: Cost, tenfold: Cost) -> None:
    report(f"{name}: time at 10x the input", tenfold.seconds / usual.seconds, "times")
    report(f"{name}: memory at 10x the input", tenfold.peak_mb / usual.peak_mb, "times")
