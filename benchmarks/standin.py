"""`standin.py FILE` is a two-way agent in any of the protocols. Its answer to a prompt is the file."""

import json
import subprocess
import sys

ID = "01a2d5ac-40a6-7581-bd23-df513b75f7ad"
# Good for the opening requests of both ACP and Codex.
OPENED = {"sessionId": ID, "thread": {"id": ID}, "turn": {"id": ID}}


def send(**message: object) -> None:
    print(json.dumps(message), flush=True)


def answer() -> None:
    subprocess.run(["cat", sys.argv[1]], check=True)


def main() -> None:
    for line in sys.stdin:
        match json.loads(line):
            case {"type": "control_request", "request_id": request_id}:
                response = {"subtype": "success", "request_id": request_id, "response": {}}
                send(type="control_response", response=response)
            case {"type": "user", "uuid": uuid}:
                send(type="command_lifecycle", command_uuid=uuid, state="started")
                answer()
                send(type="command_lifecycle", command_uuid=uuid, state="completed")
            case {"type": "user"}:
                answer()
            case {"method": "session/prompt", "id": number}:
                answer()
                send(id=number, result={"stopReason": "end_turn"})
            case {"method": "turn/start", "id": number}:
                send(id=number, result=OPENED)
                answer()
                send(
                    method="turn/completed",
                    params={"threadId": ID, "turn": {"id": ID, "status": "completed"}},
                )
            case {"id": number}:
                send(id=number, result=OPENED)


if __name__ == "__main__":
    main()
