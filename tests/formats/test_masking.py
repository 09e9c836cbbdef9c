import json

from hypothesis import given
from hypothesis import strategies as st

from runjournal.formats.masking import Masker
from tests.support.agui import text_of
from tests.support.translating import SUCCESS, ndjson, run_events, text_delta, tool_use, whole

KEY = "sk-test-0123456789abcdefghij"
WORDS = st.text("ab\n", min_size=1, max_size=10)


@given(secrets=st.lists(WORDS, min_size=1, max_size=3), deltas=st.lists(WORDS))
def test_masking_delta_by_delta_equals_masking_the_whole(secrets, deltas):
    masker, held, shown = Masker(secrets), None, ""
    for delta in deltas:
        text, held = masker.feed(held, delta)
        shown += text
    shown += masker.flush(held)
    assert shown == masker.text("".join(deltas))
    assert not any(secret in shown for secret in secrets)


def test_a_key_spread_over_deltas_and_hosts_is_in_no_event_and_no_state():
    output, states = ndjson(*map(text_delta, f"it is {KEY}, not sk-t"), SUCCESS), []
    events = run_events("claude", output, secrets=[KEY], cuts=range(0, len(output), 50), states=states)
    assert text_of(events) == "it is ***, not sk-t"
    assert not any(b"sk-" in state for state in states)


def test_most_of_a_key_is_masked_too_where_the_answer_stops():
    assert text_of(run_events("claude", ndjson(text_delta(KEY[:-2])), secrets=[KEY], stop="cancel")) == "***"


def test_a_secret_is_masked_inside_the_json_of_tool_arguments():
    events = run_events("claude", ndjson(whole(tool_use("c", password='pä"ss\\'))), secrets=['pä"ss\\'])
    assert [json.loads(event["delta"]) for event in events if "delta" in event] == [{"password": "***"}]


def test_each_line_of_a_key_file_is_masked_alone():
    assert Masker([f"{KEY}\n{KEY[::-1]}\n"]).text(f"1 {KEY}\n2 {KEY[::-1]}\n") == "1 ***\n2 ***\n"


def test_a_tail_that_begins_inside_a_secret_drops_that_part():
    assert Masker([KEY]).tail(f"{KEY[3:]} and {KEY}") == " and ***"


def test_the_opening_of_a_secret_is_masked_wherever_it_stands():
    assert Masker([KEY]).text(f"{KEY[:-1]}… {KEY[:15]}…") == f"***… {KEY[:15]}…"


def test_colours_do_not_hide_a_secret_and_stay_where_they_part_none():
    red, off = "\x1b[01;31m\x1b[K", "\x1b(B\x1b[m"
    output = f"S={red}{KEY[:7]}{off}{KEY[7:]}\n{red}{KEY}{off}\n{red}sk{off}y\n".encode()
    assert text_of(run_events("text", output, secrets=[KEY])) == f"S=***\n{red}***{off}\n{red}sk{off}y\n"
    assert Masker([KEY]).text(f"{red}{KEY[:20]}{off}{KEY[20:]}") == "***"


def test_an_event_that_masking_would_spoil_goes_out_raw():
    line = {"type": "STATE_DELTA", "delta": [{"op": "remove", "path": "/hunter2"}]}
    assert run_events("ag-ui", ndjson(line), secrets=["/hunter2"])[1]["type"] == "RAW"
