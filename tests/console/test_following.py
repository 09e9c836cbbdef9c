"""Watching a run: across reloads and outages, and whatever it prints."""

import json
import subprocess
from pathlib import Path

from tests.clients.driving import RECORDINGS
from tests.support.hosting import printing
from tests.support.processes import Gate, until
from tests.support.translating import SUCCESS, text_delta, tool_result, tool_use, whole

ANSWER = ".text .markdown"
SCROLLED = "document.querySelector('.transcript .scroller').scrollTop"


def custom(name, value):
    return {"type": "CUSTOM", "name": name, "value": value}


def test_the_text_is_exact_across_a_reload_and_a_killed_server(console, page):
    gates = [Gate(name) for name in "abc"]
    words = ["Naïve ✓ and", " then the ser", "ver di", "ed, and came back."]
    steps = [printing(text_delta(each)) for each in words]
    script = "; ".join(f"{step}; {gate.sh}" for step, gate in zip(steps, gates, strict=False))
    server = console(f"{script}; {steps[3]}; {printing(SUCCESS)}", format="claude", prompt="Go")
    page.shows(ANSWER, words[0])
    assert page.js("location.href") == f"{server.url}/#run=r"

    page.do("reload")
    gates[0].open()
    page.shows(ANSWER, "".join(words[:2]))
    page.shows(".connection", "Live")
    server.kill()
    page.shows(".connection", "Reconnecting")
    gates[1].open()
    server.start()
    page.shows(ANSWER, "".join(words[:3]))
    page.shows(".connection", "Live")
    gates[2].open()
    page.has(".ending")
    page.shows(".prompt, .text, .takeover", "Go", "".join(words), "Host 2 took over")

    page.tab("Hosts")
    page.shows(".timeline b", "Host 1", "Host 2")
    assert page.texts(".timeline code")[1].endswith(f"pid {server.process.pid}")
    page.tab("Events")
    page.shows(".event .seq", *map(str, range(server.http.get("/runs/r").json()["events"])))
    page.fill("Filter events", "ver di")
    page.shows(".event b", "TEXT_MESSAGE_CONTENT")


def test_a_stream_that_hangs_without_a_sign_is_opened_again(console, page):
    hang_once = """const real = fetch; let hung = false;
        window.fetch = (url, options) => {
            if (hung || !url.endsWith("/events")) return real(url, options);
            hung = true;
            return new Promise((_, reject) => options.signal.addEventListener("abort", reject));
        };"""
    page.do("addInitScript", hang_once)
    console("cat", prompt="Hello")
    page.shows(".text", "Hello")


def test_hostile_output_is_shown_as_text(console, page):
    markup = '<img src=x onerror="alert(1)"><script>alert(2)</script><style>*{display:none}</style>'
    inert = [markup, "[a](javascript:alert(3))", "![b](http://images.invalid/b.png)", "[c](runs)"]
    inert += ["<javascript:alert(4)>", "[d](data:text/html,x)"]
    events = [
        {
            "type": "TEXT_MESSAGE_CHUNK",
            "messageId": "m",
            "delta": "\n\n".join([*inert, "[e](https://e.invalid)"]),
        },
        {"type": "TOOL_CALL_CHUNK", "toolCallId": "__proto__", "toolCallName": markup, "delta": markup},
        custom("agent.plan", {"entries": 7}),
        custom("setup.output", {"text": markup}),
        {"type": "RUN_ERROR", "message": markup},
    ]
    server = console(printing(*events), format="ag-ui", prompt=markup)
    page.shows(".failure pre", markup)
    page.shows(f"{ANSWER} p", *inert, "e")
    page.on(".tool button", "click")
    page.shows(".run-header h1, .prompt, .tool b, .call > pre, .output pre", *[markup] * 5)
    assert "unexpected shape" in page.texts(".plan")[0]
    links = page.js("[...document.querySelectorAll('.markdown a')].map(a => [a.href, a.rel, a.target])")
    assert links == [["https://e.invalid/", "noopener noreferrer", "_blank"]]
    assert page.on("main :is(img, script, style)", "count") == 0
    assert [url for url in page("requests") if not url.startswith(f"{server.url}/")] == []


def test_reasoning_tools_sub_agents_and_usage(console, page):
    before = printing(
        whole({"type": "thinking", "thinking": "The test **names** it."}, tool_use("c", command="make test")),
        tool_result("c", "1 failed", is_error=True),
    )
    console(f"{before}; cat {RECORDINGS}/subagent.ndjson", format="claude", prompt="Why?")
    page.shows(".usage", "400 in, 80 out")
    page.shows(".nested .tool .gist", "sleep 1; wc -l notes.txt")
    assert page.texts(".reasoning .markdown, .call") == []
    page.on(".reasoning button", "click")
    page.on(".tool button:has(.failed)", "click")
    page.shows(".reasoning strong, .call pre", "names", "make test", "1 failed")
    page.on(".subagent button", "click")
    page.shows(".nested")


def test_the_patch_is_coloured_and_downloads_exactly_also_after_pruning(console, page, cli, tmp_path):
    subprocess.run(["git", "init", "-q"], check=True)
    Path("é.txt").write_text("same\n-- old\n")
    script = r"printf 'same\nnew \377\n' >é.txt; echo Changed"
    server = console(script, "--workspace", ".", prompt="Go")
    page.has(".ending")
    cli("prune", "--older-than", "0s")
    page.do("reload")
    page.has("text=have been pruned")
    page.shows(".prompt, .text", "Go", "Changed")
    page.tab("Changes")
    page.shows(".file > span, .removed pre, .added pre", "é.txt", "+1 −1", "--- old", "+new \ufffd")  # noqa: RUF001
    assert page("download", "text=Download patch", str(tmp_path / "saved")) == "r.patch"
    assert (tmp_path / "saved").read_bytes() == server.http.get("/runs/r/diff").content


def test_a_long_run_draws_only_what_is_near_and_keeps_the_readers_place(console, page):
    gate = Gate()
    console(f"seq 20000; {gate.sh}; echo last", prompt="Count")
    page.has(".text >> text=20000")
    assert len("".join(page.texts(".text"))) < 40_000
    page.on(".transcript .scroller", "press", "Home")
    page.has(r".text >> text=/^1\s+2\s/")
    page.has(".to-end")
    until(lambda: page.js(SCROLLED) == 0)
    gate.open()
    page.has(".ending")
    assert page.js(SCROLLED) == 0
    page.click("Latest")
    page.shows(".to-end")
    assert page.js("document.querySelector('.ending').getBoundingClientRect().bottom < innerHeight")


def test_a_long_message_is_cut_where_its_markdown_allows_and_loses_nothing(console, page):
    console("cat")
    code = "```py\n" + "x = 1\n\n" * 3000 + "```\n\n"
    text = "A paragraph.\n\n" * 300 + "1. item\n\n" * 300 + code + "word " * 3000 + "x" + "😀" * 9000
    cut = """async ([text, step]) => {
        const pieces = new (await import("./console/data/pieces.js")).Pieces();
        for (let at = 0; at < text.length; at += step) {
            pieces.add(text.slice(at, at + step));
            pieces.settled();
        }
        return pieces.settled();
    }"""
    pieces, streamed = (page.js(f"({cut})({json.dumps([text, step])})") for step in (10**6, 37))
    assert pieces == streamed and "".join(piece["text"] for piece in pieces) == text
    assert max(len(piece["text"]) for piece in pieces) <= 8000
    assert all(bool(piece["fence"]) == piece["text"].lstrip().startswith("x = 1") for piece in pieces)
    assert sum("1. item" in piece["text"] for piece in pieces) == 1


def says(text):
    return printing({"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": text})


def test_a_table_of_millions_of_cells_stays_text(console, page):
    console(says("|a" * 1000 + "\n" + "|-" * 1000 + "\n" + "a\n" * 1990), format="ag-ui", prompt="Go")
    page.has(ANSWER)
    assert page.texts(ANSWER)[0].startswith("|a|a")
    assert page.on("main td", "count") == 0


def test_a_fence_after_a_list_marker_closes(console, page):
    prose = "Some words that go on.\n\n" * 400
    console(says(f"1. ```sh\n   make\n   ```\n\n{prose}**Last**"), format="ag-ui", prompt="Go")
    page.shows(f"{ANSWER} strong", "Last")
