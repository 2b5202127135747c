"""A table stored as a directory of Parquet parts, which several processes can write concurrently."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import polars as pl

from sojourn.core.errors import InputError
from sojourn.io.writing import open_atomic_file, validate_parent_directory, wrap_write_errors

_PART_NAME_PATTERN = re.compile(r"part-\d{6}\.parquet")


def is_directory_output(path: Path) -> bool:
    """Check whether `path` is an existing directory or has no suffix."""
    return path.is_dir() or not path.suffix


def list_part_files(directory: Path) -> list[Path]:
    return sorted(file for file in directory.iterdir() if _PART_NAME_PATTERN.fullmatch(file.name))


def validate_output_directory(path: Path) -> None:
    """Reject a directory with files other than an earlier result, since they would be read as parts."""
    validate_parent_directory(path)
    with wrap_write_errors(path):
        names = [file.name for file in path.iterdir()] if path.exists() else []
    if other_names := sorted(
        name for name in names if not (_PART_NAME_PATTERN.fullmatch(name) or name.startswith("."))
    ):
        raise InputError(
            f"The directory '{path}' contains other files, such as '{other_names[0]}'. Choose a new one."
        )


def write_part(table: pl.DataFrame, directory: Path, part_index: int) -> int:
    """Write one part atomically, so that a retry is safe, and return its row count."""
    with open_atomic_file(directory / f"part-{part_index:06}.parquet") as file:
        table.write_parquet(file)
    return len(table)


@contextmanager
def open_atomic_directory(path: Path) -> Iterator[Path]:
    """Yield a staging directory whose parts replace those of `path` if the `with` block succeeds."""
    validate_output_directory(path)
    is_new = not path.exists()
    with wrap_write_errors(path):
        path.mkdir(mode=0o700, exist_ok=True)
    try:
        # Inside `path`, since its parent may be on another file system.
        with open_temporary_directory(path) as staging_directory:
            yield staging_directory
            with wrap_write_errors(path):
                for part in list_part_files(path):
                    part.unlink()
                for part in list_part_files(staging_directory):
                    part.replace(path / part.name)
    except BaseException:
        if is_new:
            with suppress(OSError):
                path.rmdir()
        raise


@contextmanager
def open_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield an owner-only directory, which is deleted on exit even if other processes still write to it."""
    with ExitStack() as stack:
        with wrap_write_errors(parent):
            outer_directory = tempfile.TemporaryDirectory(
                dir=parent, prefix=".sojourn-", ignore_cleanup_errors=True
            )
            directory = Path(stack.enter_context(outer_directory), "open").absolute()
            directory.mkdir(mode=0o700)
        try:
            yield directory
        finally:
            with suppress(OSError):  # After the rename, no late task can add a file during the deletion.
                directory.rename(directory.with_name("closed"))
