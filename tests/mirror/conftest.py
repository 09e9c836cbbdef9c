import pytest

from tests.mirror.servers import Proxy, Streams


@pytest.fixture
def streams(home, tmp_path):
    server = Streams(tmp_path / "streams")
    yield server
    server.kill()


@pytest.fixture
def proxy(streams):
    with Proxy(streams) as proxy:
        yield proxy
