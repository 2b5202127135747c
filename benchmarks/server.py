"""Compare next-place requests with the same server's health endpoint, and then mix them with writes.

Usage: python benchmarks/server.py [CHECKINS.parquet | TRAINED_WORKSPACE]

The server has one worker. This process generates the load over keep-alive loopback connections. A given
workspace is copied first.
"""

import asyncio
import itertools
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import numpy as np
from harness import Measurements, print_comparison

import sojourn

CONNECTION_COUNT = 8
DURATION_S = 5
MIXED_ROUND_COUNT = 8


async def generate_load(
    port: int, build_request: Callable[[int], bytes], request_indices: itertools.count
) -> Measurements:
    latencies, error_count, deadline = [], 0, time.perf_counter() + DURATION_S

    async def run_connection() -> None:
        nonlocal error_count
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (start_time := time.perf_counter()) < deadline:
            writer.write(build_request(next(request_indices)))
            headers = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
            error_count += not headers.startswith(b"HTTP/1.1 200")
            latencies.append(time.perf_counter() - start_time)
        writer.close()

    await asyncio.gather(*(run_connection() for _ in range(CONNECTION_COUNT)))
    return {
        "per_second": len(latencies) / DURATION_S,
        "p99_ms": np.quantile(latencies, 0.99) * 1e3,
        "errors": error_count,
    }


def prepare_workspace(directory: Path, source: str | None) -> None:
    if source and Path(source).is_dir():
        shutil.copytree(source, directory)
        return
    with sojourn.open(directory) as workspace:
        workspace.add(sojourn.read(source) if source else sojourn.simulate_city())
        workspace.train("next")


def run_load_test(workspace: sojourn.Workspace, port: int, server_pid: int) -> None:
    key, users, places = (
        workspace.keys.make("app"),
        workspace.users()["user"].to_list(),
        workspace.places()["place"],
    )
    initial_info, write_indices = workspace.info(), []

    def encode_request(request_line: str, body: str = "") -> bytes:
        headers = f"Host: localhost\r\nAuthorization: Bearer {key}\r\nContent-Type: application/json"
        return f"{request_line} HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    def build_query_request(request_index: int) -> bytes:
        return encode_request(
            f"GET /v1/users/{quote(users[request_index * 7 % len(users)], safe='')}/next-places"
        )

    def build_mixed_request(request_index: int) -> bytes:
        if request_index % 10:
            return build_query_request(request_index)
        write_indices.append(request_index)
        visit = {"user": users[request_index % len(users)], "place": places[request_index % len(places)]}
        return encode_request(
            "POST /v1/visits",
            json.dumps(visit | {"time": initial_info["last_visit"].timestamp() + 1 + request_index}),
        )

    def run_round(build_request: Callable[[int], bytes]) -> Measurements:
        measurements = asyncio.run(generate_load(port, build_request, request_indices))
        return measurements | {
            "memory_mb": int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(server_pid)])) / 1024
        }

    request_indices = itertools.count()
    run_round(build_query_request)
    round_pairs = [
        (run_round(lambda _: encode_request("GET /v1/health")), run_round(build_query_request))
        for _ in range(3)
    ]
    round_pairs.sort(key=lambda pair: pair[0]["per_second"] / pair[1]["per_second"])
    results = dict(zip(("health", "next places"), round_pairs[1], strict=True))  # The median of three.
    results |= {
        f"mixed, round {round_number}": run_round(build_mixed_request)
        for round_number in range(1, MIXED_ROUND_COUNT + 1)
    }
    print_comparison(results)
    ratio = results["health"]["per_second"] / results["next places"]["per_second"]
    print(f"Health is {ratio:.1f} times as fast as next places")
    print(
        f"{len(write_indices):,} visits written, "
        f"{workspace.info()['visits'] - initial_info['visits']:,} stored"
    )


def main(source: str | None) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        prepare_workspace(directory := Path(temporary_directory, "city"), source)
        command = [sys.executable, "-m", "sojourn", "serve", "-w", directory, "--port", "0"]
        with (
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
            sojourn.open(directory) as workspace,
        ):
            try:
                run_load_test(workspace, int(re.search(r":(\d+)/", server.stderr.readline())[1]), server.pid)
            finally:
                server.terminate()


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else None)
