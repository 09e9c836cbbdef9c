import pytest

from runjournal.sandboxes import Bubblewrap, Docker, Exec, Local, Ssh
from runjournal.testing import SandboxContract
from tests.support.tools import need_program


class TestSandboxes(SandboxContract):
    @pytest.fixture(params=["local", "bubblewrap", "docker", "ssh", "exec"])
    def sandbox(self, request):
        match request.param:
            case "local":
                return Local()
            case "bubblewrap":
                need_program("bwrap")
                return Bubblewrap()
            case "docker":
                return Docker(request.getfixturevalue("docker").image("busybox"))
            case "ssh":
                request.getfixturevalue("sshd")
                return Ssh("box")
            case "exec":
                return Exec(
                    ["env"], background_processes=True, killable_processes=True, durable_filesystem=True
                )
