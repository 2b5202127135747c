"""A temporary PostgreSQL server on loopback, which tests may stop and restart."""

import itertools
import os
import random
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

_DEBIAN_SEARCH_PATH = os.pathsep.join(
    map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
)
PG_CTL = shutil.which("pg_ctl") or shutil.which("pg_ctl", path=_DEBIAN_SEARCH_PATH)
PASSWORD = "tests-only"
SERVER_USER = "nobody" if os.getuid() == 0 else None  # PostgreSQL refuses to run as root.


def _find_free_port():
    """Find a port below the ephemeral range, so that it remains free while the server is stopped."""
    while True:
        port = random.SystemRandom().randrange(20_000, 30_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Postgres:
    def __init__(self, directory):
        self._directory, self._counter = directory, itertools.count()
        self.port = _find_free_port()
        self._run_pg_ctl("initdb", "-o", "-U sojourn -E UTF8 --no-locale --no-sync -A trust")

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off"  # No test simulates a power failure.
        self._run_pg_ctl("start", "-l", self._directory / "log", "-o", options)

    def stop(self, mode="immediate"):
        self._run_pg_ctl("stop", "-m", mode)

    @contextmanager
    def open_database_factory(self):
        """Yield a function that creates a database and returns its URL. All are dropped on exit."""
        names = []

        def create_database():
            names.append(f"city_{next(self._counter)}")
            self._execute_sql(f"CREATE DATABASE {names[-1]}")
            return self._build_url(names[-1])

        yield create_database
        for name in names:
            self._execute_sql(f"DROP DATABASE {name} (FORCE)")

    def _execute_sql(self, statement):
        with psycopg.connect(self._build_url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _build_url(self, database):
        return f"postgresql://sojourn:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def _run_pg_ctl(self, *arguments):
        command = [PG_CTL, "-s", "-D", self._directory / "data", *arguments]
        subprocess.run(command, check=True, user=SERVER_USER, cwd=self._directory, stdout=subprocess.DEVNULL)


@contextmanager
def run_postgres():
    with tempfile.TemporaryDirectory() as directory:
        if SERVER_USER:
            shutil.chown(directory, SERVER_USER)
        server = Postgres(Path(directory))
        server.start()
        try:
            yield server
        finally:
            server.stop()
