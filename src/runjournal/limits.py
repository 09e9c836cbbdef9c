"""The stated limits, in one place."""

KIB = 1 << 10
MIB = 1 << 20

ID_BYTES = 256
PROMPT_BYTES = 8 * MIB
BODY_BYTES = 32 * MIB
EVENT_BYTES = 8 * MIB
OUTPUT_BYTES = 4 * MIB
APPROVAL_BYTES = MIB
ANSWER_BYTES = 64 * KIB
LINE_BYTES = 64 * MIB
JOURNAL_BYTES = 8192 * MIB
PATCH_BYTES = 64 * MIB
WORKSPACE_BYTES = 4096 * MIB
STDERR_BYTES = 64 * KIB
MESSAGE_CHARS = 8 * MIB
REASON_CHARS = 4 * KIB
JSON_DEPTH = 100
OPEN_ITEMS = 256
# A value that only looks like a credential is masked from this length on.
SECRET_CHARS = 8


def show_bytes(count: int) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", MIB), ("KiB", KIB)):
        if count >= size:
            return f"{count / size:.4g} {unit}"
    return f"{count} bytes"
