"""Adds up the results of many seeds."""

from collections import Counter
from dataclasses import replace

from tests.simulation.scenario import simulate


def without_history(seed, only=None):
    return replace(simulate(seed, only), history=[])


class Sweep:
    def __init__(self):
        self.seeds = 0
        self.failed = []
        self.faults = Counter()
        self.statuses = Counter()

    def add(self, result):
        self.seeds += 1
        self.failed += [result] if result.problems else []
        self.faults += result.faults
        self.statuses += result.statuses

    def __str__(self):
        kinds = {}
        for name in sorted(self.faults):
            fault, _, kind = name.partition(": ")
            kinds.setdefault(fault, {})[kind] = self.faults[name]
        lines = ["Faults injected:"]
        for fault, counts in kinds.items():
            lines.append(
                f"{sum(counts.values()):9,} {fault}{'' if '' in counts else f' ({_listed(counts)})'}"
            )
        lines.append(f"Runs: {_listed(self.statuses)}")
        broken = Counter(promise for result in self.failed for promise in dict(result.problems))
        lines.append(
            f"{self.seeds:,} seeds, {len(self.failed)} failed{f': {_listed(broken)}' if broken else ''}"
        )
        return "\n".join(lines)


def _listed(counts):
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))
