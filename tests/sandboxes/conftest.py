import pytest

from tests.sandboxes.boxes import Container, Jail


@pytest.fixture
def jail(home):
    return Jail(home)


@pytest.fixture
def container(docker):
    return Container(docker)


@pytest.fixture(params=["jail", "container"])
def box(request):
    return request.getfixturevalue(request.param)
