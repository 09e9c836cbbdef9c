"""`python -m benchmarks.chart FILE` draws runjournal beside its peers, from the recorded figures."""

import sys

import matplotlib
from matplotlib.figure import Figure

from benchmarks import figures

# The page shows through, so each colour must stand out on both white and near-black.
_INK, _OURS, _THEIRS = "#768390", "#2f81f7", "#9aa4af"
# A label, and the names of its figures for throughput and for latency.
_ROWS = [
    ("runjournal, SSE", "SSE", "write to client, 50 lines/s"),
    ("@tanstack/ai, SSE", "@tanstack/ai", "@tanstack/ai, write to client"),
    ("@tanstack/ai, unbatched", "@tanstack/ai unbatched", "@tanstack/ai unbatched, write to client"),
    ("runjournal, Python", "Python", "local, write to viewer"),
    ("claude-agent-sdk", "claude-agent-sdk", "claude-agent-sdk, write to viewer"),
]
_PLACES = [0, 1, 2, 3.5, 4.5]
_PANELS = {
    "Events a second\nmore is better": "{0}, 200,000 lines",
    "Peak memory, MB\nless is better": "{0}, 200,000 lines, memory",
    "Latency p50, ms\nless is better": "{1}, p50",
    "Latency p99, ms\nless is better": "{1}, p99",
}


def draw(path: str) -> None:
    values = {figure["name"]: figure["value"] for figure in figures.load()}
    style = {"text.color": _INK, "ytick.color": _INK, "axes.edgecolor": _INK, "font.size": 11}
    matplotlib.rcParams.update(style | {"svg.fonttype": "none", "svg.hashsalt": "runjournal"})
    chart = Figure(figsize=(10, 3.3), layout="constrained")
    colours = [_OURS if label.startswith("runjournal") else _THEIRS for label, *_ in _ROWS]
    for axes, (title, name) in zip(
        chart.subplots(1, len(_PANELS), sharey=True), _PANELS.items(), strict=True
    ):
        lengths = [values[name.format(*names)] for _, *names in _ROWS]
        bars = axes.barh(_PLACES, lengths, height=0.7, color=colours)
        axes.bar_label(bars, [figures.number(length) for length in lengths], padding=4)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set(xlim=(0, 1.6 * max(lengths)), xticks=[], ylim=(_PLACES[-1] + 0.6, -0.6))
        axes.set_yticks(_PLACES, [label for label, *_ in _ROWS])
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    chart.supxlabel(
        "runjournal syncs each event to disk first; the peers keep nothing on disk."
        f" A bare json.loads loop does {figures.number(values['json.loads'])} lines/s.",
        fontsize=10,
    )
    chart.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


draw(sys.argv[1])
