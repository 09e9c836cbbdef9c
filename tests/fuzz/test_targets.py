import pytest

from tests.fuzz.targets import TARGETS, seeds


@pytest.mark.parametrize("target", TARGETS)
def test_the_seeds_pass(target):
    assert seeds(target)
    for seed in seeds(target):
        TARGETS[target](seed)
