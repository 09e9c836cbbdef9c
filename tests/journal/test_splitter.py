from itertools import pairwise
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from runjournal import limits
from runjournal.journal import exit_sentinel_line, journal_paths
from runjournal.journal.decoder import LineSplitter

PATHS = journal_paths("r")
SENTINEL = exit_sentinel_line(PATHS, 3).encode()
LOOK_ALIKE = exit_sentinel_line(journal_paths("other"), 0).encode()

pieces = st.sampled_from([b"\n", b"\r", b"{", b"\xff", "é\u2028".encode(), PATHS.nonce.encode(), LOOK_ALIKE])
filler = st.sampled_from([1, 99, 100, 101, 4096, 4196, 4197, 9000]).map(lambda count: b"x" * count)
outputs = st.lists(pieces | filler, max_size=12).map(b"".join)


def content(blocks):
    """Each line, or the length of a skipped one, with the sentinel as its exit code in a list."""
    found, offset = [], 0
    for block in blocks:
        parts = [*block.lines, *filter(None, [block.skipped_bytes or block.unterminated])]
        found += parts + ([[block.exit_code]] if block.sentinel else [])
        assert block.start == offset
        offset = block.end
    return found, offset


def expected(output, limit):
    *lines, last = [line if len(line) <= limit else len(line) for line in output.split(b"\n")]
    return [*lines, last] if last else lines


@given(outputs, st.sampled_from([100, limits.LINE_BYTES]), st.booleans(), st.data())
def test_cuts_and_takeovers_change_nothing(output, limit, takeover, data):
    journal = output + SENTINEL + b"written later\n"
    near_the_end = st.integers(max(0, len(output) - 5), len(journal))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(journal)) | near_the_end)))
    splitter, blocks = LineSplitter(PATHS.nonce), []
    with patch.object(limits, "LINE_BYTES", limit):
        for start, end in pairwise([0, *cuts, len(journal)]):
            if takeover and splitter.exit_code is None:
                splitter, start = LineSplitter(PATHS.nonce, splitter.offset), splitter.offset
            blocks += splitter.feed(journal[start:end])
    assert content(blocks) == ([*expected(output, limit), [3]], len(output + SENTINEL))


@given(outputs, st.integers(1, 5000))
def test_the_rest_of_a_journal_without_a_sentinel(output, step):
    splitter = LineSplitter(PATHS.nonce)
    with patch.object(limits, "LINE_BYTES", 100):
        blocks = [block for at in range(0, len(output), step) for block in splitter.feed(output[at:][:step])]
        blocks += [splitter.rest(), splitter.rest()]
    assert content(blocks) == (expected(output, 100), len(output))


def test_a_sentinel_ends_an_overlong_line_fed_byte_by_byte(monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 10)
    journal, splitter = b"x" * 9000 + SENTINEL, LineSplitter(PATHS.nonce)
    blocks = [block for byte in journal for block in splitter.feed(bytes([byte]))]
    assert content(blocks) == ([9000, [3]], len(journal))


def test_blocks_are_bounded():
    blocks = list(LineSplitter(PATHS.nonce).feed(b"\n" * 10_000))
    assert [len(block.lines) for block in blocks] == [4096, 4096, 1808]
