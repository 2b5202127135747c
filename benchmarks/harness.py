"""Shared benchmark helpers. Each implementation runs in its own process and prints its results as JSON."""

import json
import os
import platform
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).absolute().parents[1]
REPEAT_COUNT = 5

Measurements = dict[str, float]


def run_in_subprocess(script: str, *arguments: object, peer: str | None = None) -> Measurements:
    """Run a benchmark script and parse the JSON on its last output line.

    `peer` selects the virtual environment `.venv-{peer}` instead of the current one.
    """
    python = Path(sys.executable) if peer is None else ROOT / f".venv-{peer}/bin/python"
    if not python.exists():
        sys.exit(f"The peer interpreter {python} does not exist. Run `make peers`.")
    command = [python, ROOT / "benchmarks" / script, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout.splitlines()[-1])


def measure_seconds(function: Callable[[], Any]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_best_time(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the minimum time of several calls, to exclude compilation and cold caches, and the result."""
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return min(durations), result


@contextmanager
def start_server_with_client(workspace_directory: Path) -> Iterator[Any]:
    """Start a server on loopback, wait until it is ready, and yield an HTTP client with an operator key."""
    import httpx

    import sojourn

    with sojourn.open(workspace_directory, create=False) as workspace:
        headers = {"Authorization": f"Bearer {workspace.keys.make('operator')}"}
    command = [sys.executable, "-m", "sojourn", "serve", "-w", workspace_directory, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+/", server.stderr.readline())[0]
            with httpx.Client(base_url=f"{url}v1/", headers=headers, timeout=None, trust_env=False) as client:
                while client.get("ready").status_code != 200:
                    time.sleep(0.02)
                yield client
        finally:
            server.terminate()


def print_measurements(measurements: Measurements) -> None:
    """Print `measurements` and the peak memory of this process as one line of JSON."""
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )
    print(json.dumps(measurements | {"peak_mb": peak_mb}))


def print_comparison(measurements_by_label: dict[str, Measurements]) -> None:
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    names = dict.fromkeys(name for measurements in measurements_by_label.values() for name in measurements)
    print(f"{'':22}", *(f"{label:>14}" for label in measurements_by_label))
    for name in names:
        print(
            f"{name:22}",
            *(
                f"{column[name]:14.3f}" if name in column else " " * 14
                for column in measurements_by_label.values()
            ),
        )
