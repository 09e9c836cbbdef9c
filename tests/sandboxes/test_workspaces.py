import base64
import os
import subprocess
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from runjournal import Host
from runjournal.agents import ClaudeCode
from runjournal.sandboxes import Copy, Git, Mount
from tests.sandboxes.boxes import GIT, output_of, repository, result_of, shell
from tests.support.hosting import sh

LIST = "find . -name .git -prune -o ! -type d -print | cut -c3- | LC_ALL=C sort"
TOKEN = "made-up-t0ken"
BASIC = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()


async def test_a_copy_has_what_git_sees_and_no_configuration(box, tmp_path):
    (tmp_path / "outside").write_text("not given")
    library = repository(tmp_path / "library", "echo '*.o' >.gitignore; echo one >a.txt")
    repository(
        script=f"""echo '*.log' >.gitignore; touch kept.log deleted; git add -f kept.log
        ln -s {tmp_path}/outside link; ln -s nowhere broken; {GIT} submodule -q add {library} lib"""
    )
    shell(f"""rm deleted; touch new debug.log lib/x.o mine; echo mine >>.git/info/exclude; mkfifo pipe
        git remote add origin https://user:{TOKEN}@example.invalid/r""")
    script = f"{LIST}; git log --format=%s; git branch --show-current; cat link; grep -r {TOKEN} .git; :"
    assert (await output_of(script, sandbox=box.sandbox, workspace=Copy())).split() == [
        *(".gitignore", ".gitmodules", "broken", "kept.log", "lib/.gitignore", "lib/a.txt", "link", "new"),
        *("First", "main"),
    ]


async def test_a_large_copy_arrives_whole(box):
    Path(name := "long" * 60).write_bytes(data := os.urandom(1 << 20) * 20)
    text = await output_of("sha256sum *", sandbox=box.sandbox, workspace=Copy(), diff=False)
    assert text.split() == [sha256(data).hexdigest(), name]


async def test_a_copy_follows_no_link_that_has_replaced_a_tracked_folder(jail, tmp_path):
    repository(script="mkdir data; echo one >data/a.txt")
    shell(f"mv data {tmp_path}/outside; ln -s {tmp_path}/outside data")
    assert await output_of(f"{LIST}; cat data/a.txt; :", sandbox=jail.sandbox, workspace=Copy()) == "data\n"


@pytest.mark.parametrize(
    "making",
    [
        "git -C ../origin worktree add -q ../work",
        "git clone -q --depth=1 file://$PWD/../origin .",
        f"git init -q --object-format=sha256; cp ../origin/a.txt .; git add .; {GIT} commit -qm First",
        "git init -q; cp ../origin/a.txt .",
        "git init -q ..; echo work >../.gitignore; cp ../origin/a.txt .",
    ],
    ids=["worktree", "shallow", "sha256", "no commit", "ignored"],
)
async def test_any_kind_of_repository_is_copied(jail, tmp_path, making):
    repository(tmp_path / "origin")
    shell(making)
    script = "git status --short; echo two >>a.txt"
    result = await result_of(script, sandbox=jail.sandbox, workspace=Copy())
    assert (result.error, result.text) == (None, "")
    assert b" one\n+two\n" in result.diff


async def test_a_copy_runs_no_program_that_the_repository_names(jail, tmp_path):
    repository(script="echo one >a.txt; echo '* filter=x' >.gitattributes")
    shell(f"git config core.fsmonitor 'touch {tmp_path}/ran'; git config filter.x.clean 'tee {tmp_path}/ran'")
    await output_of("true", sandbox=jail.sandbox, workspace=Copy())
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def origin(tmp_path):
    folder = repository(tmp_path / "origin")
    shell(
        f"""{GIT} tag -am Tag v1; echo two >a.txt; {GIT} commit -qam Second; git checkout -qb topic/é
        echo three >a.txt; {GIT} commit -qam Third; git checkout -q main""",
        folder,
    )
    return folder


@pytest.mark.parametrize(
    ("ref", "expected"),
    [(None, "two 1 main"), ("topic/é", "three 1 topic/é"), ("v1", "one 1"), ("commit", "one 1")],
)
async def test_git_checks_out_one_commit(jail, origin, ref, expected):
    ref = shell("git rev-parse main~", origin) if ref == "commit" else ref
    script = "cat a.txt; git rev-list --count HEAD; git branch --show-current; git status --short"
    text = await output_of(script, sandbox=jail.sandbox, workspace=Git(f"file://{origin}", ref))
    assert text.split() == expected.split()


def test_a_bad_ref_leaves_nothing(cli, box, origin):
    done = cli("exec", box.option, f"--workspace=file://{origin}#absent", "--", "true", status=1)
    assert b"couldn't find remote ref absent" in done.stderr and box.left() == []


def test_a_thread_on_a_clone_is_continued(cli, jail, origin):
    clone = f"--workspace=file://{origin}#main"
    cli("exec", jail.option, clone, "--", "touch", "made")
    assert cli("exec", "--continue", clone, "--", "ls").stdout == b"a.txt\nmade\n"


@pytest.fixture
def private(origin):
    """The URL of `origin` on a server that wants TOKEN, and the argvs of our children at each request."""
    argvs = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            argvs.extend(" ".join(child.cmdline()) for child in psutil.Process().children(recursive=True))
            if self.headers["Authorization"] != f"Basic {BASIC}":
                return self.send_error(401)
            path, _, query = self.path.partition("?")
            env = {"GIT_PROJECT_ROOT": str(origin.parent), "GIT_HTTP_EXPORT_ALL": "1", "PATH_INFO": path}
            env |= {"REQUEST_METHOD": self.command, "QUERY_STRING": query, "PATH": os.environ["PATH"]}
            env["CONTENT_TYPE"] = self.headers["Content-Type"] or ""
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            done = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + done.stdout)

        do_GET = do_POST = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/origin", argvs
        server.shutdown()


@pytest.mark.parametrize("given", ["token", "url", "wrong token", "bad ref"])
async def test_a_token_is_left_nowhere(jail, private, home, given):
    url, argvs = private
    workspace = {
        "token": Git(url, token=TOKEN),
        "url": url.replace("//", f"//x-access-token:{TOKEN}@"),
        "wrong token": Git(url, token=f"{TOKEN}x"),
        "bad ref": Git(url, "absent", token=TOKEN),
    }[given]
    result = await result_of("cat a.txt; env", sandbox=jail.sandbox, workspace=workspace, keep_journal=True)
    if given in ("token", "url"):
        assert result.text.startswith("two\n"), result.error
    else:
        assert ("credential" if given == "wrong token" else "absent") in result.error.message
    files = [path.read_bytes().decode("latin-1") for path in home.rglob("*") if path.is_file()]
    assert argvs and not [text for text in (*files, *argvs, repr(result)) if TOKEN in text or BASIC in text]


def test_a_mount_is_the_folder_itself(cli, box):
    repository()
    done = cli("exec", "--mount=.:ro", "--rm", box.option, "--", "touch", "made", status=1)
    assert b"Read-only" in done.stderr and box.left() == []
    cli("exec", "--id=r", "--mount=.", box.option, "--", "touch", "made")
    cli("exec", "--id=s", "--continue", "--", "touch", "more")
    assert b"b/made" in cli("diff", "r").stdout
    cli("rm", "r", "s")
    assert (shell("git status --short"), box.left()) == ("?? made\n?? more", [])
    assert Path("made").stat().st_uid == os.getuid()


@pytest.mark.parametrize(
    ("workspace", "expected"), [(Copy(), "allow"), (Mount(), "ask"), (Mount(read_only=True), "allow")]
)
async def test_an_agent_asks_before_it_changes_the_users_own_files(jail, workspace, expected):
    chosen = []

    class Recording:
        name = "recording"

        def launch(self, turn):
            chosen.append(ClaudeCode().permissions_in(turn))
            return sh("true").launch(turn)

    async with Host(agent=Recording(), sandbox=jail.sandbox, workspace=workspace) as host:
        await (await host.start()).wait()
    assert set(chosen) == {expected}
