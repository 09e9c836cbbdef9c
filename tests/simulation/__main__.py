"""Sweeps many seeds on all cores, or replays one and prints its history."""

import argparse
import sys
import time
from functools import partial
from multiprocessing import Pool

from tests.simulation.scenario import simulate
from tests.simulation.sweep import Sweep, without_history
from tests.simulation.world import RATES


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000, help="how many seeds to sweep")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--seed", type=int, help="replay just this one")
    parser.add_argument(
        "--only", choices=[*RATES, "store outage"], help="inject this fault often, and no other"
    )
    options = parser.parse_args()
    if options.seed is not None:
        result = simulate(options.seed, options.only)
        print(*result.history, result if result.problems else f"seed {result.seed} passed", sep="\n")
        return bool(result.problems)
    sweep, began = Sweep(), time.monotonic()
    seeds = range(options.first, options.first + options.seeds)
    with Pool() as pool:
        for result in pool.imap(partial(without_history, only=options.only), seeds, 10):
            sweep.add(result)
            if result.problems:
                print(result, flush=True)
    print(f"{sweep}\nin {time.monotonic() - began:.0f} s")
    return bool(sweep.failed)


if __name__ == "__main__":
    sys.exit(main())
