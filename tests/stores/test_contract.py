import pytest

from runjournal.stores import store_from_url
from runjournal.testing import StoreContract


class TestStores(StoreContract):
    @pytest.fixture(params=["memory:", "sqlite:runs.db", "postgres", "pgbouncer"])
    def store(self, request):
        if ":" in request.param:
            return store_from_url(request.param)
        return store_from_url(
            request.getfixturevalue("postgres").new_database(pooled=request.param == "pgbouncer")
        )
