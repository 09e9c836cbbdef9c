import pytest

from tests.support.postgres import Postgres


@pytest.fixture(params=["direct", "pgbouncer"])
def url(request, postgres):
    return postgres.new_database(pooled=request.param == "pgbouncer")


@pytest.fixture
def own_postgres():
    """One that a test may stop."""
    with Postgres() as server:
        yield server
