import subprocess
from pathlib import Path

from tests.support.processes import Gate, journal_files, until
from tests.support.server import run_input

RECORDINGS = Path(__file__).parent.parent / "formats/claude_recordings"


def history(server, **params):
    return server.http.get("/chat", params={"threadId": "t", **params}).json()


def shape(messages):
    return [(message["role"], [part["type"] for part in message["parts"]]) for message in messages]


def test_a_run_that_nobody_watched_is_in_its_thread_also_once_pruned(serve, cli, home):
    server = serve("--format", "claude", "--", "cat", RECORDINGS / "multi_step.ndjson")
    assert history(server) == {
        "messages": [],
        "activeRun": None,
        "page": {"truncated": False},
        "interrupts": None,
    }
    server.http.post("/runs", json={"prompt": "fix it", "id": "r", "thread_id": "t"})
    until(lambda: "run ended" in server.log_path.read_text() and not journal_files(home))
    before = history(server)
    call = ["tool-call", "tool-result"]
    assert shape(before["messages"]) == [
        ("user", ["text"]),
        ("assistant", ["text", *call, "thinking", *call, *call]),
        ("assistant", ["text"]),
    ]
    assert before["messages"][-1]["parts"] == [{"type": "text", "content": "Fixed: add(2, 3) is 5."}]
    cli("prune", "--older-than", "0s")
    assert history(server) == before
    assert server.http.get("/runs/r/events").status_code == 410
    assert server.http.get("/runs/r/transcript").json()["messages"][0]["content"] == "fix it"


def test_a_live_run_gives_its_prompt_and_is_to_be_joined(serve):
    gate = Gate()
    server = serve("--", "sh", "-c", f"echo partial; {gate.sh}; exit 1")
    server.http.post("/runs", json={"prompt": "p", "id": "r", "thread_id": "t"})
    until(lambda: server.http.get("/runs/r").json()["text"])
    assert (shape(history(server)["messages"]), history(server)["activeRun"]) == (
        [("user", ["text"])],
        {"runId": "r"},
    )
    gate.open()
    server.http.get("/runs/r/events")
    assert history(server)["messages"][-1]["metadata"]["runjournal"]["error"]["code"] == "agent-failed"


def test_pages_of_any_size_add_up_to_the_thread(serve, monkeypatch):
    server = serve("--", "cat")
    for turn in range(4):
        server.http.post("/chat", json=run_input(f"turn {turn}", f"r:{turn}"))
    whole = history(server)["messages"]
    assert [message["parts"][0]["content"] for message in whole] == [f"turn {n // 2}" for n in range(8)]
    for limit in (1, 2, 3, 8, 9):
        pages = [history(server, limit=limit)]
        while pages[0]["page"]["truncated"]:
            assert len(pages[0]["messages"]) == limit
            pages.insert(0, history(server, limit=limit, before=pages[0]["page"]["cursor"]))
        assert [message for page in pages for message in page["messages"]] == whole
        assert pages[0]["messages"]


def test_each_thread_keeps_its_own_workspace_until_its_runs_are_gone(serve, cli, home):
    # The state folder lies inside a repository, which no thread may see as its own.
    subprocess.run(["git", "init", "-q", home.parent], check=True)
    server = serve("--", "sh", "-c", "cat >>notes; cat notes; git rev-parse --git-dir 2>/dev/null; true")
    for run_id, thread_id in (("a1", "a"), ("b1", "b"), ("a2", "a")):
        server.http.post("/chat", json=run_input(run_id, run_id, thread_id))
    runs = [server.http.get(f"/runs/{run_id}").json() for run_id in ("a2", "b1")]
    assert [(run["text"], run["diff_error"][-14:]) for run in runs] == [
        ("a1a2", "git repository"),
        ("b1", "git repository"),
    ]
    assert cli("exec", "--id", "a3", "--thread", "a", "--", "cat", "notes").stdout == b"a1a2"
    folders = [Path(run["workspace"]) for run in runs]
    cli("rm", "a2", "a3", "b1")
    assert [folder.exists() for folder in folders] == [True, False]
    cli("prune", "--older-than", "0s")
    assert not folders[0].exists()


def test_a_workspace_that_the_operator_names_is_shared_and_kept(serve, cli):
    subprocess.run(["git", "init", "-q"], check=True)
    server = serve("--workspace", ".", "--", "sh", "-c", "cat >>notes")
    for name in "ab":
        server.http.post("/chat", json=run_input(name, name, name))
    assert server.http.get("/runs/b/diff").content == cli("diff", "b").stdout != b""
    cli("rm", "a", "b")
    assert Path("notes").read_text() == "ab"
