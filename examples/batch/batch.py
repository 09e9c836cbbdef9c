"""Runs each line of a file as a task on its own copy of a repository, and collects the patches."""

import argparse
import asyncio
import shlex
import sys
from hashlib import sha256
from pathlib import Path

from runjournal import Host
from runjournal.agents import ClaudeCode, Command
from runjournal.errors import RunJournalError
from runjournal.sandboxes import Bubblewrap, Copy, Docker


async def do(host: Host, task: str, patches: Path) -> bool:
    # The same task for the same folder of patches is the same run, so a second start joins the first.
    run_id = "batch-" + sha256(f"{patches}\n{task}".encode()).hexdigest()[:12]
    result = await (await host.start(task, run_id=run_id, title=task)).wait()
    if result.status != "completed":
        outcome = f"{result.status}: {result.error.message}" if result.error else result.status
    elif result.diff is None:
        outcome = f"no patch: {result.diff_error}"
    elif result.diff:
        # A kill leaves no half of a patch under its final name.
        partial = patches / f"{run_id}.partial"
        partial.write_bytes(result.diff)
        outcome = partial.replace(partial.with_suffix(".patch")).name
    else:
        outcome = "no change"
    print(run_id, task[:60], " ".join(outcome.split()), sep="\t", flush=True)
    return result.status == "completed" and result.diff is not None


async def main(options: argparse.Namespace) -> int:
    lines = options.tasks.read_text("utf-8-sig").split("\n")
    tasks = dict.fromkeys(filter(None, map(str.strip, lines)))
    patches = options.patches.resolve()
    patches.mkdir(parents=True, exist_ok=True)
    # In case it is inside the repository: later copies are not to hold earlier patches.
    (patches / ".gitignore").write_text("*\n")
    async with Host(
        agent=Command(shlex.split(options.command)) if options.command else ClaudeCode(),
        sandbox=Docker(options.image) if options.image else Bubblewrap(),
        workspace=Copy(options.repository),
        max_running=options.max_running,
        rm=True,
    ) as host:
        done = await asyncio.gather(*(do(host, task, patches) for task in tasks))
    print(f"{sum(done)} of {len(done)} tasks completed", file=sys.stderr)
    return 0 if all(done) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="a file with one prompt on each line")
    parser.add_argument("repository", type=Path)
    parser.add_argument("patches", type=Path, help="the folder to collect them in")
    parser.add_argument("--max-running", type=int, default=4)
    parser.add_argument("--image", help="a Docker image to run in, in place of bubblewrap")
    parser.add_argument("--command", help="run this, with the task on its stdin, in place of Claude Code")
    try:
        sys.exit(asyncio.run(main(parser.parse_args())))
    except (RunJournalError, OSError, UnicodeDecodeError) as error:
        sys.exit(f"batch: {error}")
    except KeyboardInterrupt:
        sys.exit("batch: the running tasks work on; give the same command again for the rest")
