"""Runs `sojourn serve` as a subprocess on loopback."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx


@dataclass
class Server:
    process: subprocess.Popen
    log_path: Path
    url: str
    key: str | None

    def create_client(self, key=None, **options):
        headers = {"Authorization": f"Bearer {key or self.key}"}
        return httpx.Client(
            base_url=f"{self.url}v1/", headers=headers, timeout=300, trust_env=False, **options
        )


def wait_until(condition, timeout_s=240):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@contextmanager
def start_server(location, *options, command="serve"):
    with NamedTemporaryFile() as log_file:
        log_path, arguments = Path(log_file.name), [command, "-w", location, "--port", 0, *options]
        process = subprocess.Popen(
            [sys.executable, "-m", "sojourn", *map(str, arguments)], stdout=log_file, stderr=log_file
        )

        def find_url_and_key():
            assert process.poll() is None, log_path.read_text()
            return re.search(r"The map: (\S+/)(?:#key=(\S+))?\n", log_path.read_text())

        try:
            server = Server(process, log_path, *wait_until(find_url_and_key).groups())
            with server.create_client() as client:
                wait_until(lambda: client.get("ready").status_code == 200)
            yield server
        finally:
            process.terminate()
            process.wait()
        assert "Traceback" not in log_path.read_text(), log_path.read_text()[-4000:]
