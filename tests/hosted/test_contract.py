import pytest

from runjournal.testing import SandboxContract
from tests.hosted.providers import sandbox_for

pytestmark = pytest.mark.hosted


class TestHosted(SandboxContract):
    @pytest.fixture
    def sandbox(self, kind, service):
        return sandbox_for(kind)
