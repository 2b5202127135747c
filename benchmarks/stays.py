"""Compare stay detection with fastmob (in memory) and trackintel (from files), on GeoLife.

Usage: python benchmarks/stays.py GEOLIFE_DIRECTORY [--tenfold]

--tenfold also runs `sojourn stays` on ten symlinked copies of the data, to show that peak memory is constant.
"""

import sys
import tempfile
import time
from pathlib import Path

from harness import measure_best_time, print_comparison, print_measurements, run_in_subprocess

TRACKINTEL_USER_COUNT = 5  # All 182 users take about ten minutes, so throughput is compared.


def time_in_memory(path: str, method: str) -> None:
    import polars as pl

    import sojourn

    fixes = pl.read_parquet(path).rechunk()
    seconds, stays = measure_best_time(lambda: sojourn.detect_stays(fixes, method=method))
    print_measurements({"seconds": seconds, "fixes_per_ms": len(fixes) / seconds / 1e3, "stays": len(stays)})


def time_from_files(directory: str, fix_count: str) -> None:
    start_time = time.perf_counter()
    from sojourn.cli import app

    with tempfile.TemporaryDirectory() as temporary_directory:
        app(["stays", directory, "-o", f"{temporary_directory}/stays.parquet"], standalone_mode=False)
    seconds = time.perf_counter() - start_time
    print_measurements({"seconds": seconds, "fixes_per_ms": int(fix_count) / seconds / 1e3})


def convert_to_parquet(directory: str, path: str) -> None:
    import sojourn

    fixes = sojourn.read(directory).fixes.drop("accuracy_m").sort("user", "time", maintain_order=True)
    fixes.write_parquet(path)
    print_measurements({"fixes": len(fixes)})


def create_linked_copies(user_directories: list[Path], output_directory: Path, copy_count: int) -> Path:
    for copy_index in range(copy_count):
        for user_directory in user_directories:
            trajectory_directory = (
                output_directory / f"{copy_index or ''}{user_directory.name}" / "Trajectory"
            )
            trajectory_directory.mkdir(parents=True)
            for file in user_directory.glob("Trajectory/*.plt"):
                (trajectory_directory / file.name).symlink_to(file.resolve())
    return output_directory


def main(directory: str, *flags: str) -> None:
    user_directories = sorted(path for path in Path(directory).iterdir() if path.is_dir())
    with tempfile.TemporaryDirectory() as temporary_directory:
        parquet_path = f"{temporary_directory}/fixes.parquet"
        fix_count = int(run_in_subprocess("stays.py", "prepare", directory, parquet_path)["fixes"])
        memory_results = {
            method: run_in_subprocess("stays.py", "in_memory", parquet_path, method)
            for method in ("sliding", "robust")
        }
        memory_results["fastmob"] = run_in_subprocess("stays_peers.py", "fastmob", parquet_path, peer="stays")
        file_results = {"sojourn stays": run_in_subprocess("stays.py", "from_files", directory, fix_count)}
        subset_directory = create_linked_copies(
            user_directories[:TRACKINTEL_USER_COUNT], Path(temporary_directory, "few"), 1
        )
        file_results["trackintel"] = run_in_subprocess(
            "stays_peers.py", "trackintel", subset_directory, peer="stays"
        )
        if "--tenfold" in flags:
            tenfold_directory = create_linked_copies(user_directories, Path(temporary_directory, "many"), 10)
            file_results["ten times"] = run_in_subprocess(
                "stays.py", "from_files", tenfold_directory, 10 * fix_count
            )
    for measurements, peer in ((memory_results, "fastmob"), (file_results, "trackintel")):
        print_comparison(measurements)
        for name in measurements.keys() - {peer}:
            speedup = measurements[name]["fixes_per_ms"] / measurements[peer]["fixes_per_ms"]
            print(f"{name}: {speedup:.1f} times {peer}'s throughput")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    steps = {"prepare": convert_to_parquet, "in_memory": time_in_memory, "from_files": time_from_files}
    steps[sys.argv[1]](*sys.argv[2:]) if sys.argv[1] in steps else main(*sys.argv[1:])
