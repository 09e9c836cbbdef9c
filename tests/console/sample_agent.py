"""The puppet with lifelike work to show, for screenshots. A prompt that it does not know is the puppet's."""

from pathlib import Path

from tests.support import puppet
from tests.support.puppet import begin_call, end_call, say, update

CAUSE = """The retry loop never gives up: `attempt` is reset **inside** the loop, so it never counts up.

```python
while attempt < MAX_ATTEMPTS:
    attempt = 0  # belongs above the loop
```

"""
FIXED = """def upload(part):
    attempt = 0
    while attempt < MAX_ATTEMPTS:
        attempt += send(part)
"""
SUMMARY = """## What changed

| File | Change |
|---|---|
| `upload.py` | Counts attempts once |

- [x] All 48 tests pass
- [ ] A [jitter](https://example.com/jitter) would help too
"""


def call(session, name, result, failed=False, **arguments):
    end_call(session, begin_call(session, name, arguments), result, failed)


def fix(session):
    thought = "The test times out, so something loops. The retry helper is the place to look."
    update(session, "agent_thought_chunk", content={"type": "text", "text": thought})
    call(session, "shell", "Timeout after 30 s", True, command="pytest tests/test_upload.py -x")
    call(session, "read", Path("upload.py").read_text(), path="upload.py")
    say(session, CAUSE)
    plain(session, "gate killed")
    Path("upload.py").write_text(FIXED)
    call(session, "edit", "Done", path="upload.py")
    say(session, "I have moved it out of the loop. Next I will run the whole suite.")
    asked = begin_call(session, "shell", {"command": "make test"})
    options = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]
    puppet.request("session/request_permission", sessionId=session, toolCall=asked, options=options).result()
    end_call(session, asked, "48 passed", False)
    say(session, SUMMARY)


def perform(session, step):
    if step.startswith("Fix"):
        fix(session)
    elif step.startswith("Migrate"):
        plain(session, "gate never")
    elif step.startswith("Bump"):
        plain(session, "exit 3")
    else:
        plain(session, step)
    update(session, "usage_update", cost={"amount": len(step) / 170, "currency": "USD"})


plain, puppet.perform = puppet.perform, perform
puppet.main()
