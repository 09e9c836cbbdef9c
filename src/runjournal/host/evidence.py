"""Reads what a wrapper leaves beside the journal: the agent's stderr, the time of its exit and its patch."""

from runjournal import limits
from runjournal.formats.masking import Masker
from runjournal.host.claim import Claim
from runjournal.host.ending import Evidence
from runjournal.journal.files import read_file, read_range
from runjournal.journal.paths import JournalPaths
from runjournal.journal.probe import was_restarted
from runjournal.records import Failure
from runjournal.sandboxes import Shell

NO_REPOSITORY = "the workspace is not in a git repository"

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


async def gather(shell: Shell, claim: Claim) -> Evidence:
    paths, masker = claim.paths, claim.translator.stream.masker
    found = Evidence(stop=claim.checkpoint.stop, exit_code=claim.checkpoint.exit_code)
    exited_at = (await read_file(shell, f"{paths.base}.exit", 12) or b"").strip()
    found.exited_at = int(exited_at) if exited_at.isdigit() else None
    found.stderr, found.stderr_cut = await _stderr(shell, paths, masker)
    if (
        found.stop == "lost"
        and claim.record.status != "cancelling"
        and not shell.capabilities.host_filesystem
    ):
        restarted = await was_restarted(shell, paths)
        found.failure = (
            Failure("sandbox-lost", "the container was stopped before the agent had ended")
            if restarted
            else None
        )
    if claim.translator.state.setup:
        found.preparing = await read_range(shell, f"{paths.base}.preparing", 0, 0) is not None
    if claim.record.spec.diff:
        found.patch, found.diff_error = await _patch(shell, paths, masker)
    if claim.record.spec.rm and found.patch is not None:
        found.aside = bool(await read_file(shell, f"{paths.base}.git/aside", 1))
    return found


async def _stderr(shell: Shell, paths: JournalPaths, masker: Masker) -> tuple[str, bool]:
    """Its end, and whether there was more."""
    size, data = await read_range(shell, paths.stderr, -limits.STDERR_BYTES, limits.STDERR_BYTES) or (0, b"")
    if size > len(data):
        return masker.tail(data.lstrip(_CONTINUATION_BYTES).decode(errors="replace")), True
    return masker.text(data.decode(errors="replace")), False


async def _patch(shell: Shell, paths: JournalPaths, masker: Masker) -> tuple[bytes | None, str | None]:
    """The patch, or why there is none."""
    folder, limit = f"{paths.base}.git", limits.PATCH_BYTES
    found = await read_range(shell, f"{folder}/patch", 0, 0)
    if found is None:
        error = await read_file(shell, f"{folder}/error", limits.REASON_CHARS)
        if error is None:
            return None, NO_REPOSITORY
        said = masker.feed(None, error.decode(errors="replace"))[0].strip()
        return None, f"no patch could be taken: {said or 'git was stopped, or took too long'}"
    too_large = f"the changes are larger than {limits.show_bytes(limit)}; they are in the workspace"
    if found[0] > limit:
        return None, too_large
    patch = await read_file(shell, f"{folder}/patch", limit) or b""
    if masker.active:
        plain = await read_file(shell, f"{folder}/plain", limit + 1) or b""
        if len(plain) > limit:
            return None, too_large
        if masker.data(patch) != patch or masker.data(plain) != plain:
            return None, "the patch holds a secret, so it was not stored; the changes are in the workspace"
    return patch, None
