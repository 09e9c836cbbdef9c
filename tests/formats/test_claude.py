import json

import pytest

from runjournal import limits
from tests.support.agui import assert_valid, client_messages, customs, text_of
from tests.support.translating import (
    SUCCESS,
    api,
    ndjson,
    run_events,
    text_delta,
    tool_result,
    tool_use,
    whole,
)


def claude(*lines, **options):
    events = run_events("claude", ndjson(*lines), **options)
    assert_valid(events)
    return events


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


@pytest.mark.parametrize("between", [[], [api("content_block_stop", 0), api("message_stop")]])
def test_a_whole_message_after_its_deltas_is_not_repeated(between):
    events = claude(
        text_delta("Hel"), text_delta("lo"), *between, whole({"type": "text", "text": "Hello"}), SUCCESS
    )
    assert text_of(events) == "Hello"


def test_whole_messages_alone_are_enough():
    events = claude(
        whole({"type": "text", "text": "a"}, tool_use("c", "Zzz", x=1)), tool_result("c", []), SUCCESS
    )
    assert [tuple(event.values()) for event in events[1:-1]] == [
        ("TEXT_MESSAGE_START", "r-0", "assistant"),
        ("TEXT_MESSAGE_CONTENT", "r-0", "a"),
        ("TEXT_MESSAGE_END", "r-0"),
        ("TOOL_CALL_START", "c", "Zzz"),
        ("TOOL_CALL_ARGS", "c", '{"x": 1}'),
        ("TOOL_CALL_END", "c"),
        ("TOOL_CALL_RESULT", "r-1", "c", "", "tool"),
    ]


def test_a_call_that_streams_no_arguments_gets_those_of_its_whole_block():
    start = api("content_block_start", 0, content_block=tool_use("c"))
    events = claude(start, api("content_block_stop", 0), whole(tool_use("c", x=1)), SUCCESS)
    assert [event["delta"] for event in of_type(events, "TOOL_CALL_ARGS")] == ['{"x": 1}']


@pytest.mark.parametrize(
    "line",
    [
        {"type": "new_thing"},
        {"type": "assistant", "message": 5},
        api("new_event"),
        {"type": "system", "subtype": "x"},
        {},
    ],
)
def test_an_unknown_object_is_raw_and_the_run_goes_on(line):
    events = claude(text_delta("a"), line, text_delta("b"), SUCCESS)
    assert (of_type(events, "RAW"), text_of(events)) == ([{"type": "RAW", "event": line}], "ab")
    assert events[-1]["type"] == "RUN_FINISHED"


@pytest.mark.parametrize(
    "line",
    [
        b"Warning: x",
        b"[1]",
        b"42",
        b'{"a":NaN}',
        b'{"a":1e999}',
        b'{"cut',
        b"[" * 100_000,
        b'{"a":' * 200 + b"1" + b"}" * 200,
    ],
    ids=lambda line: line[:12].decode(),
)
def test_any_other_line_is_output(line):
    events = claude(b"", line, b" \r", SUCCESS)
    assert events[1:-1] == [{"type": "CUSTOM", "name": "agent.output", "value": {"text": line.decode()}}]


def test_bad_text_keeps_the_rest_of_its_line():
    bad_bytes = json.dumps(text_delta("a#b")).encode().replace(b"#", b"\xff")
    events = claude(bad_bytes, text_delta("\ud800c😀\\ud800"), tool_result("c", "\x00\udc00"), SUCCESS)
    assert text_of(events) == "a\ufffdb\ufffdc😀\\ud800"
    assert of_type(events, "TOOL_CALL_RESULT")[0]["content"] == "\x00\ufffd"


def test_a_journal_saved_with_a_bom_and_crlf_and_no_last_newline_reads_the_same():
    output = ndjson(text_delta("a"), b"note", SUCCESS)
    saved = b"\xef\xbb\xbf" + output.replace(b"\n", b"\r\n").rstrip()
    assert run_events("claude", saved) == run_events("claude", output)


@pytest.mark.parametrize(
    ("lines", "exit_code", "message"),
    [
        ([text_delta("a")], 0, "agent exited without reporting a result"),
        ([SUCCESS], 3, "agent exited with code 3"),
        ([{**SUCCESS, "is_error": True, "result": "No credit"}], 0, "No credit"),
        ([SUCCESS, {"type": "result", "subtype": "error_during_execution"}], 0, "error_during_execution"),
    ],
)
def test_what_fails_a_run(lines, exit_code, message):
    assert claude(*lines, exit_code=exit_code)[-1] == {
        "type": "RUN_ERROR",
        "message": message,
        "code": "agent-failed",
    }


def test_only_the_last_result_counts():
    assert claude({**SUCCESS, "is_error": True}, SUCCESS)[-1]["type"] == "RUN_FINISHED"


def test_cached_tokens_are_part_of_the_input():
    usage = {
        "input_tokens": 1,
        "cache_read_input_tokens": 20,
        "cache_creation_input_tokens": 300,
        "output_tokens": 5,
    }
    (model,) = claude({**SUCCESS, "usage": usage})[-1]["usage"]
    assert (model["inputTokens"], model["cachedInputTokens"], model["totalTokens"]) == (321, 20, 326)


def test_huge_results_are_cut_and_huge_deltas_split():
    big = "한\x01" * (3 * limits.MIB)
    events = claude(
        whole(tool_use("c")), tool_result("c", big), text_delta(big), {"new": big}, big.encode(), SUCCESS
    )
    sizes = [len(json.dumps(event, ensure_ascii=False, separators=(",", ":")).encode()) for event in events]
    assert max(sizes) <= limits.EVENT_BYTES
    kept, notice = of_type(events, "TOOL_CALL_RESULT")[0]["content"].split("\n")
    assert big.startswith(kept) and len(kept) > limits.MIB
    assert notice == "[cut: an event holds at most 8 MiB]"
    assert text_of(events) == big
    assert [cut["type"] for cut in customs(events, "event.cut")] == ["RAW"]
    assert isinstance(client_messages(events)[0], list)


def test_a_line_past_the_limit_is_skipped(monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 200)
    events = claude(text_delta("a"), b"x" * 201, text_delta("b"), SUCCESS)
    assert (customs(events, "journal.skipped"), text_of(events)) == ([{"bytes": 201, "limit": 200}], "ab")


def test_the_state_does_not_grow_with_the_run():
    def state_bytes(count):
        states = []
        claude(*(whole(tool_use(f"c{n:05}"), parent=f"p{n:05}") for n in range(count)), states=states)
        return len(states[-1])

    assert state_bytes(3000) < state_bytes(300) * 1.1


@pytest.mark.parametrize(("is_error", "ending"), [(False, "RUN_FINISHED"), (True, "RUN_ERROR")])
def test_a_bad_figure_in_a_result_does_not_hide_its_verdict(is_error, ending):
    events = claude({**SUCCESS, "is_error": is_error, "usage": {"input_tokens": "many"}})
    assert [event["type"] for event in events] == ["RUN_STARTED", "RAW", ending]
