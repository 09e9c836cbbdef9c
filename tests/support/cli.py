"""Runs the real `runjournal` command."""

import json
import subprocess
import sys
from contextlib import ExitStack

RUNJOURNAL = [sys.executable, "-m", "runjournal"]


def parse_lines(data):
    """The `{"id", "chunk"}` objects of `--json` output."""
    return [json.loads(line) for line in data.split(b"\n")[:-1]]


def chunks(lines):
    return [line["chunk"] for line in lines]


def read_until(process, wanted):
    """The `--json` lines of a live process, up to the first whose event satisfies `wanted`."""
    lines = []
    for raw in process.stdout:
        lines.append(json.loads(raw))
        if wanted(lines[-1]["chunk"]):
            return lines
    raise AssertionError(f"the output ended first: {lines}")


class Cli(ExitStack):
    def __call__(self, *args, status=0, input=b"", **options):
        done = subprocess.run([*RUNJOURNAL, *map(str, args)], input=input, capture_output=True, **options)
        assert b"Traceback" not in done.stderr, done.stderr.decode()
        assert status is None or done.returncode == status, (done.returncode, done.stderr.decode())
        return done

    def spawn(self, *args, program=RUNJOURNAL, **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            **options,
        }
        process = self.enter_context(subprocess.Popen([*program, *map(str, args)], **options))
        self.callback(process.kill)
        return process

    def show(self, run_id):
        return json.loads(self("show", "--json", "--", run_id).stdout)

    def attach(self, run_id, *args, status=0):
        return parse_lines(self("attach", run_id, "--json", *args, status=status).stdout)
