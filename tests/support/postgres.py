"""A real PostgreSQL, and a real PgBouncer in transaction mode before it, on loopback."""

import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support.processes import until
from tests.support.tools import missing

PASSWORD = "pg-pass-5ec2e7"
# Neither server runs as root.
_USER = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
_PATH = os.pathsep.join(
    [*sorted(glob.glob("/usr/lib/postgresql/*/bin"))[::-1], os.environ["PATH"], "/usr/sbin"]
)


def _program(name):
    return shutil.which(name, path=_PATH) or missing(name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres(ExitStack):
    """`synced=False` is quicker, and loses nothing unless the machine itself goes down."""

    def __init__(self, *, synced=False):
        super().__init__()
        self._synced, self._numbers = synced, itertools.count()
        self.port, self._pooler_port = free_port(), None

    def __enter__(self):
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="runjournal-pg-")))
            if _USER:
                shutil.chown(self._folder, "nobody")
            (self._folder / "password").write_text(PASSWORD)
            arguments = (
                "-D",
                "data",
                "-U",
                "app",
                "--pwfile=password",
                "-A",
                "md5",
                "-E",
                "UTF8",
                "--no-sync",
            )
            assert self._spawn("initdb", *arguments).wait() == 0, self._log()
            self.start()
            stack.callback(self.stop)
            self.push(stack.pop_all())
        return self

    def start(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=200"]
        settings += [] if self._synced else ["fsync=off"]
        self.process = self._spawn(
            "postgres", "-D", "data", "-p", self.port, *(f"--{each}" for each in settings)
        )
        self._wait_for(self.process, self.port)

    def stop(self, *, crash=False):
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def new_database(self, *, pooled=False):
        name = f"test{next(self._numbers)}"
        self.sql(self._url(self.port, "postgres"), f"CREATE DATABASE {name}")
        url = self._url(self.port, name)
        return self.pooled(url) if pooled else url

    def pooled(self, url):
        """The same database through PgBouncer."""
        if self._pooler_port is None:
            self._pooler_port = free_port()
            (self._folder / "users").write_text(f'"app" "{PASSWORD}"\n')
            (self._folder / "pooler.ini").write_text(
                f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
                f"listen_port = {self._pooler_port}\nunix_socket_dir =\nauth_type = md5\nauth_file = users\n"
                "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
                "server_idle_timeout = 2\nserver_login_retry = 1\n"
            )
            pooler = self._spawn("pgbouncer", "pooler.ini")
            self.callback(pooler.wait)
            self.callback(pooler.kill)
            self._wait_for(pooler, self._pooler_port)
        return url.replace(f":{self.port}/", f":{self._pooler_port}/")

    def sql(self, url, statement):
        command = [_program("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", statement, url]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env={}).stdout.strip()

    def dump(self, url, file):
        subprocess.run([_program("pg_dump"), "--no-owner", "--file", file, url], check=True, env={})
        return file

    def restore(self, file):
        """Into a new database, whose URL it returns."""
        command = [_program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", "-f", file, url := self.new_database()]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True, env={})
        return url

    def _url(self, port, name):
        return f"postgresql://app:{PASSWORD}@127.0.0.1:{port}/{name}"

    def _spawn(self, name, *arguments):
        with (self._folder / "log").open("ab") as log:
            command = [_program(name), *map(str, arguments)]
            return subprocess.Popen(command, cwd=self._folder, env={}, stdout=log, stderr=log, **_USER)

    def _wait_for(self, process, port):
        def ready():
            assert process.poll() is None, self._log()
            command = [_program("psql"), "-Xqc", "", self._url(port, "postgres")]
            return subprocess.run(command, capture_output=True, env={}).returncode == 0

        until(ready)

    def _log(self):
        return (self._folder / "log").read_text()[-2000:]
