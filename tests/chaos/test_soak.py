import asyncio

import pytest

from tests.chaos.soak import soak


@pytest.mark.timeout(300)
def test_a_short_soak_loses_and_leaves_nothing(home):
    counts = asyncio.run(soak(home, faults=14, at_once=12, restart_every=7, seed=1))
    assert (counts["SIGKILL"] + counts["SIGSTOP"], counts["restarts of PostgreSQL"]) == (14, 2)
    assert counts["takeovers"] and counts["runs"] >= 12
