"""What must be true of a run once the faults have stopped and the hosts have had time."""

from collections import Counter

import msgspec

from runjournal.formats import translator_for
from runjournal.formats.conversation import END
from runjournal.formats.encoding import decode_batch, encode_batch
from runjournal.formats.masking import Masker
from runjournal.formats.sealing import expand
from runjournal.talk import decode_input
from tests.simulation.loop import at_once
from tests.simulation.programs import SECRET, TwoWay
from tests.simulation.users import UNSURE

# Ways to break a promise that have names of their own, so that none of them hides another.
STRAY_CLAIM = "no claim without a driver"
LAPSED_CLAIMS = "no run failed by claims on lapsed leases"


class RunCheck:
    def __init__(self, world, fleet, users):
        self._world, self._fleet, self._users, self._program = world, fleet, users, users.program
        self._record = at_once(fleet.server.get("", users.run_id))
        self._batches = []
        while page := at_once(fleet.server.read(self._record.key, self._stored)):
            self._batches += page
        self._events = [msgspec.json.decode(line) for batch in self._batches for line in batch.lines()]
        self._cancelled = self._record.status == "cancelled"

    @property
    def _stored(self):
        return self._batches[-1].end if self._batches else 0

    def check(self):
        record, error = self._record, self._record.outcome.error
        if error and error.code == "limit-exceeded" and record.key in self._fleet.server.claimed_unleased:
            return self._world.expect(False, LAPSED_CLAIMS, f"{record.id} failed: {error.message}")
        self._ending()
        self._viewers()
        if isinstance(self._program, TwoWay):
            self._replay()
            self._conversation()
            self._messages(self._answers())
            self._tool_calls()
        else:
            self._output()

    def _equal(self, found, wanted, promise, what):
        self._world.expect_equal(found, wanted, promise, f"{what} of {self._record.id}")

    def _whole(self, found, wanted, promise, what):
        """All of it, or if the run was cancelled, a start."""
        self._equal(found, wanted[: len(found)] if self._cancelled else wanted, promise, what)

    def _customs(self, name):
        return [event["value"] for event in self._events if event.get("name") == name]

    def _ending(self):
        record, program, types = self._record, self._program, [event["type"] for event in self._events]
        self._equal(self._fleet.server.endings[record.key], 1, "ends once", "the endings")
        last = "RUN_ERROR" if record.status == "failed" else "RUN_FINISHED"
        bounds = [(seq, kind) for seq, kind in enumerate(types) if kind.startswith("RUN_")]
        self._equal(bounds, [(0, "RUN_STARTED"), (record.events - 1, last)], "transcript", "the bounds")
        count = Counter(types)
        self._equal(count["TEXT_MESSAGE_END"], count["TEXT_MESSAGE_START"], "transcript", "closed messages")
        self._equal(count["TOOL_CALL_RESULT"], count["TOOL_CALL_START"], "transcript", "tool results")
        self._whole([1] * program.launches, [1], "starts once", "the launches")
        self._equal(max(self._users.creators, 1), 1, "starts once", "the creators")
        outcome = record.outcome
        found = outcome.status, outcome.error and outcome.error.code, outcome.exit_code
        if self._cancelled:
            self._equal(self._users.cancels, True, "true outcome", "whether anyone asked for the cancel")
        else:
            code = {0: None, None: "agent-lost"}.get(program.exit_code, "agent-failed")
            wanted = "failed" if code else "completed", code, program.exit_code
            self._equal(found, wanted, "true outcome", f"the outcome ({outcome.error})")
            self._equal(program.finished, True, "true outcome", "whether the agent finished")

    def _viewers(self):
        stored = [event for batch in self._batches for event in decode_batch(batch)]
        for seq, event in enumerate(stored):
            event.id = f"{self._record.event_id_prefix}{seq}"
        for seen in self._users.views:
            self._equal(seen, stored, "viewers", "what a viewer saw")

    def _output(self):
        """A cancel stops the command, but all that it had written by then is kept."""
        program = self._program
        text = Masker([SECRET]).text(program.stdout.decode(errors="replace"))
        wanted = [("TEXT_MESSAGE_CONTENT", line) for line in text.splitlines(keepends=True)]
        wanted = [("TEXT_MESSAGE_START", None), *wanted, ("TEXT_MESSAGE_END", None)] if wanted else []
        if program.launches and program.stderr:
            wanted.append(("CUSTOM", {"text": program.stderr}))
        found = [(event["type"], event.get("delta", event.get("value"))) for event in self._events[1:-1]]
        self._equal(found, wanted, "transcript", "the events")

    def _replay(self):
        """One translator that is never cut off gives the same events, and the same lines for the agent."""
        record, journal, offset = self._record, bytes(self._program.stdout), 0
        conversation = translator_for(record.spec.format)(record.id, [], b"{}", record.spec.brief)
        entries = [at_once(self._fleet.server.inbox(record.key, number)) for number in range(record.inbox)]
        given = [decode_input(number, entry.data) for number, entry in enumerate(entries)]
        for number, entry in enumerate(entries):
            if entry.offset is not None:
                conversation.feed(journal[offset : entry.offset].split(b"\n")[:-1])
                conversation.receive(number, given[number])
                offset = entry.offset
        *lines, rest = journal[offset:].split(b"\n")
        conversation.feed(lines)
        if rest:
            conversation.feed_last(rest)
        stored = [line for batch in self._batches if not batch.by_host for line in batch.lines()]
        self._equal(stored, encode_batch(0, conversation.take()).lines(), "transcript", "the replay")
        texts = {number: each.text for number, each in enumerate(given)}
        sent = [
            b"" if line == END else f"{expand(line, texts, [])}\n".encode() for line in conversation.lines
        ]
        self._whole(self._program.fed, sent, "inbox", "the lines fed")

    def _conversation(self):
        """The agent's own account, which owes nothing to the translator."""
        found, roles = [], {}
        own = sum(batch.count for batch in self._batches[:-1])
        for event in self._events[:own]:
            match event["type"]:
                case "TEXT_MESSAGE_START":
                    roles[event["messageId"]] = event["role"]
                case "TEXT_MESSAGE_CONTENT" if roles.get(event["messageId"]) != "user":
                    found.append(("text", event["delta"]))
                case "TOOL_CALL_START":
                    found.append(("call", event["toolCallId"]))
                case "TOOL_CALL_RESULT" if event["content"] in {fact[-1] for fact in self._program.told}:
                    found.append(("result", event["toolCallId"], event["content"]))
        self._equal(found, self._program.told, "transcript", "what the agent said")

    def _answers(self):
        """Returns the reasons of the denials, which the agent gets as messages."""
        calls = {asked["approvalId"]: asked["toolCallId"] for asked in self._customs("approval.requested")}
        resolved = self._customs("approval.resolved")
        self._equal(
            sorted(each["approvalId"] for each in resolved), sorted(calls), "answers", "those resolved"
        )
        for each in resolved:
            call, answers = calls.get(each["approvalId"]), self._users.answers[each["approvalId"]]
            accepted = [(a.approved, a.reason) for a in answers if a.fate == "accepted"]
            self._equal(accepted[1:], [], "answers", "a second accepted answer")
            if each["outcome"] == "cancelled" and self._cancelled:
                self._equal(self._program.allowed.get(call), None, "answers", "a withdrawn approval")
                continue
            applied = each["outcome"] == "approved", each.get("reason", "")
            possible = [(a.approved, a.reason) for a in answers if a.fate == UNSURE]
            possible = accepted or possible + [(True, "")] * (call in self._fleet.ruled)
            self._world.expect(applied in possible, "answers", f"{call} got {applied}, not one of {possible}")
            got = [self._program.allowed[call]] if call in self._program.allowed else []
            self._whole(got, [applied[0]], "answers", f"the answer that {call} got")
        return [each["reason"] for each in resolved if "reason" in each]

    def _messages(self, reasons):
        users = {event["messageId"] for event in self._events if event.get("role") == "user"}
        shown = [
            event["delta"] for event in self._events if "delta" in event and event.get("messageId") in users
        ]
        for text, fate in self._users.messages.items():
            counts = {"accepted": (0, 1) if self._cancelled else (1,), "refused": (0,), UNSURE: (0, 1)}[fate]
            detail = f"{text!r} of {self._record.id} was {fate}, and is shown {shown.count(text)} times"
            self._world.expect(shown.count(text) in counts, "messages", detail)
        prompts = self._program.prompts
        said = [prompt for prompt in prompts if not prompt.startswith("reason")]
        self._whole(said, [self._program.prompt, *shown], "messages", "the prompts")
        self._whole([prompt for prompt in prompts if prompt not in said], reasons, "answers", "the reasons")

    def _tool_calls(self):
        for key, text in self._program.returned.items():
            if "outcome is unknown" not in text:
                found = text, self._fleet.charges[key]
                self._equal(found, (f"charged {key}", 1), "tool calls", "a result, and the calls made")
            else:
                self._world.expect(
                    self._record.epoch > 1, "tool calls", f"{key} is unknown, with no takeover"
                )
