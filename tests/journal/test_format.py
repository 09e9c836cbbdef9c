"""Names, nonces and the sentinel. The vectors were taken from `@tanstack/ai-sandbox` 0.5.1."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runjournal.errors import InvalidRequest
from runjournal.journal import exit_sentinel_line, journal_paths, parse_journal_exit
from runjournal.journal.paths import run_id_from_name

UUID = "550e8400-e29b-41d4-a716-446655440000"
VECTORS = [
    ("run-1", "run-1", "8417578485cbf2b716c124bc844c4f3b"),
    (UUID, UUID, "a50eb2dea43b9a72ef1d8c5846b25472"),
    ("run_1", "run_5f1", "f6f3a39edb0b225158139e4ee211d618"),
    ("a/b/../c", "a_2fb_2f.._2fc", "824d850cac160aa4c030328d89d6a1b5"),
    ("has space", "has_20space", "27ce8bf083973c6f00ea1ce8ba32a2de"),
    ("it's", "it_27s", "99551391b433ec8ad87a00efdb135520"),
    ("héllo", "h_c3_a9llo", "163f3f81bfcb5ccbd327fedbcd3d977c"),
    ("日本語😀", "_e6_97_a5_e6_9c_ac_e8_aa_9e_f0_9f_98_80", "d3fb706aed106053c52f74a01a9a8fe9"),
    ("Run", "Run", "b3bb4c661f6c629f7ded57f3faab2568"),
    ("run", "run", "4ca5fbe487ecee020aa0149d99d7e006"),
    ("..", "..", "7745001e9aa906fb9c51f956f51b77ba"),
    ("CON", "_43_4f_4e", "2b7474581b4ff1181c38f33ec0408153"),
    ("com1", "_63_6f_6d_31", "a3b5b280d0138a6ee9e315ff18a26834"),
    ("con.txt", "con.txt", "8b21e176087e976e224f514ba7fad40e"),
    ("x" * 200, "x" * 200, "816d7c195a10b0efaa2cc597becd582d"),
    ("x" * 201, "x" * 183 + "-84a0678c90937f5d", "b3126fa0a781d133eb4331ae24c1c63f"),
    ("x" * 300, "x" * 183 + "-0d4e2ca9e9cbced7", "81b702031e5130a9bf58599a21c2b458"),
    ("é" * 40, "_c3_a9" * 30 + "_c3-84fe2e03d50dd3a1", "e106f94cd253e9100cf6cac1fb985fcf"),
    ("a" + "é" * 40, "a" + "_c3_a9" * 30 + "_c-4831141c37ad0795", "45edb39958f4d016d32eb31525f666ca"),
]
PATHS = journal_paths("run-1")


@pytest.mark.parametrize(("run_id", "name", "nonce"), VECTORS, ids=range(len(VECTORS)))
def test_names_and_nonces(run_id, name, nonce):
    paths = journal_paths(run_id)
    base = f"/tmp/tanstack-runs/{name}"
    assert (paths.journal, paths.stderr, paths.nonce) == (f"{base}.ndjson", f"{base}.err", nonce)


@given(st.text(min_size=1, max_size=80))
def test_a_name_is_safe_and_leads_back_to_its_id(run_id):
    name = journal_paths(run_id).name
    assert re.fullmatch(r"[A-Za-z0-9._-]{1,200}", name)
    assert run_id_from_name(name) == run_id or len(name) == 200


def test_odd_ids():
    assert journal_paths("\ud800").name == journal_paths("\ud801").name == "_ef_bf_bd"
    assert journal_paths("e\u0301").name == "e_cc_81"
    assert [journal_paths(name).name for name in ("COM0", "lpt9")] == ["COM0", "_6c_70_74_39"]
    shortened = journal_paths("x" * 201).name
    assert journal_paths(shortened).name == shortened


def test_decoding_names():
    assert run_id_from_name("h_C3_a9llo") == "héllo"
    assert run_id_from_name("x" * 200) == "x" * 200
    for name in ("", "_c3", "a_", "a_zz", "a b", "a\n", journal_paths("x" * 201).name):
        assert run_id_from_name(name) is None


def test_one_trailing_slash_is_dropped():
    journals = [journal_paths("r", dir).journal for dir in ("/a", "/a/", "/a//", "/")]
    assert journals == ["/a/r.ndjson", "/a/r.ndjson", "/a//r.ndjson", "/r.ndjson"]


@pytest.mark.parametrize(
    "bad", [{"run_id": ""}, {"dir": ""}, {"dir": "a\0"}, {"nonce": ""}, {"nonce": "A" * 32}, {"nonce": "%s"}]
)
def test_bad_arguments(bad):
    with pytest.raises(InvalidRequest):
        journal_paths(**{"run_id": "r", **bad})


def test_the_sentinels_bytes():
    assert exit_sentinel_line(PATHS, 7).encode() == bytes.fromhex(
        "7b225f5f65786974223a372c225f5f6e6f6e6365223a2238343137353738343835636266326237313663313234626338"
        "3434633466336222 7d0a"
    )


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('{"__exit":0,"__nonce":"N"}', 0),
        ('  { "__exit" : 7 , "__nonce" : "N" }  ', 7),
        ('{"__exit":7,"__nonce":"N"}\r\n', 7),
        ('{"__nonce":"N","__exit":7}', 7),
        ('{"__exit":7,"__nonce":"N","more":{"a":"{}"}}', 7),
        ('{"__exit":-1,"__nonce":"N"}', -1),
        ('{"__exit":1.0,"__nonce":"N"}', 1),
        ('no newline{"__exit":7,"__nonce":"N"}', 7),
        ('{"cut":"{"__exit":7,"__nonce":"N"}', 7),
        ('{"__exit":1,"__nonce":"N"}\n{"__exit":2,"__nonce":"N"}\nmore\n', 2),
        ("", None),
        ('{"__exit":0}', None),
        ('{"__exit":0,"__nonce":"UPPER"}', None),
        ('{"__exit":0,"__nonce":"N0"}', None),
        ('{"__nonce":"N"}', None),
        ('{"__exit":"0","__nonce":"N"}', None),
        ('{"__exit":1.5,"__nonce":"N"}', None),
        ('{"__exit":true,"__nonce":"N"}', None),
        ('{"__exit":null,"__nonce":"N"}', None),
        ('{"__exit":1e999,"__nonce":"N"}', None),
        ('{"__exit":0,"__nonce":"N"} and more', None),
        ('{"__exit":0,"__nonce":"N"', None),
        ('{"quoted":{"__exit":0,"__nonce":"N"}}', None),
        pytest.param('{"a":' + "[" * 4000 + '"N"}', None, id="deep"),
    ],
)
def test_what_counts_as_a_sentinel(text, code):
    text = text.replace("N", PATHS.nonce).replace("UPPER", PATHS.nonce.upper())
    assert parse_journal_exit(text, PATHS) == code
    assert parse_journal_exit(b"\xff" + text.encode(), PATHS) == code
