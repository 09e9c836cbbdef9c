import pytest

from tests.hosted.providers import PROVIDERS, live_variables, standin_for


@pytest.fixture(params=PROVIDERS)
def kind(request):
    return request.param


@pytest.fixture
def provider(kind, home, monkeypatch):
    """Always the stand-in, for tests that order faults or look inside."""
    with standin_for(kind) as standin:
        for name, value in standin.env.items():
            monkeypatch.setenv(name, value)
        yield standin


@pytest.fixture
def service(kind, home, monkeypatch, request):
    """The live service if its credentials are set, and otherwise the stand-in, where nothing may be left."""
    for name, value in (live := live_variables(kind)).items():
        monkeypatch.setenv(name, value)
    standin = None if live else request.getfixturevalue("provider")
    yield
    assert live or standin.boxes() == []
