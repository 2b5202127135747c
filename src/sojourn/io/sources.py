"""Expansion of paths, directories, glob patterns, standard input and archives into input streams."""

import glob
import gzip
import io
import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any, NamedTuple

from sojourn.core.errors import InputError
from sojourn.io.limits import validate_row_count

SourcePath = str | PathLike[str]

STANDARD_INPUT = "-"
HEAD_SIZE_BYTES = 1 << 16
MAX_ARCHIVE_DEPTH = 3
# Real location data compresses about 30:1, and deflate's maximum is 1,032:1.
MAX_COMPRESSION_RATIO = 300
MIN_DECOMPRESSION_LIMIT_BYTES = 1 << 25
MAX_ROWS_PER_BYTE = 1  # Deflate needs about 2 bytes for a row that differs from the others.

HIDDEN_REASON = "Its name marks it as hidden or temporary."

_GZIP_MAGIC, ZIP_MAGIC = b"\x1f\x8b", b"PK\x03\x04"
_ARCHIVE_ERRORS = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError)


class InputStream(NamedTuple):
    name: str
    file: IO[bytes]  # Seekable.
    head: bytes  # The first `HEAD_SIZE_BYTES` bytes.
    size_bytes: int | None
    path: Path | None  # Set if the stream is an uncompressed file on disk.
    is_explicit: bool  # Whether the user named this file, and not a directory or archive that contains it.
    budget: _DecompressionBudget  # Shared by all streams of one file on disk.
    encoding: str | None = None  # Set where the container determines it. Overrides the option.
    skip_reason: str | None = None  # Set for an archive entry that is reported, but not read.


class _DecompressionBudget:
    """Limits the bytes and rows that one file on disk expands to, including its nested archives."""

    def __init__(self, size: int) -> None:
        self.remaining_bytes = max(size * MAX_COMPRESSION_RATIO, MIN_DECOMPRESSION_LIMIT_BYTES)
        self._file_size, self._row_count = size, 0

    def consume_rows(self, row_count: int) -> None:
        self._row_count += row_count
        validate_row_count(self._row_count, self._file_size, MAX_ROWS_PER_BYTE)

    def consume_bytes(self, size: int) -> None:
        self.remaining_bytes -= size
        if self.remaining_bytes < 0:
            raise InputError(f"It expands to over {MAX_COMPRESSION_RATIO} times its size. Extract it first.")


class _LimitedGzipReader(io.RawIOBase):
    """Charges the budget while reading, since gzip has no reliable uncompressed size in advance."""

    def __init__(self, file: gzip.GzipFile, budget: _DecompressionBudget) -> None:
        self._file, self._budget, self._max_offset = file, budget, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        while whence == os.SEEK_END and self.read(1 << 20):
            pass
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        byte_count = self._file.readinto(buffer)
        self._budget.consume_bytes(max(self._file.tell() - self._max_offset, 0))
        self._max_offset = max(self._max_offset, self._file.tell())
        return byte_count


@contextmanager
def wrap_read_errors(name: str) -> Iterator[None]:
    """Convert read failures in the `with` block to an `InputError` that starts with `name`."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error}", error.field) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: A name or value in it is not valid {error.encoding}.") from error
    except _ARCHIVE_ERRORS as error:
        raise InputError(
            f"{name}: The archive is corrupt, truncated or of an unsupported type: {error}."
        ) from error
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}.") from error


def expand_source_paths(sources: Iterable[SourcePath | Iterable[SourcePath]]) -> list[Path]:
    """Flatten `sources` and expand glob patterns. An existing path is never treated as a pattern."""
    groups = [
        [entry] if isinstance(entry, str) or not isinstance(entry, Iterable) else entry for entry in sources
    ]
    paths: list[Path] = []
    for source in (source for group in groups for source in group):
        if not isinstance(source, str | PathLike):
            raise InputError(
                "`sources` must be paths. For a data frame, use a method such as `Workspace.add_visits`.",
                field="sources",
            )
        name = os.path.expanduser(source)  # noqa: PTH111 (Path raises on an unknown user)
        matches = [] if os.path.lexists(name) else sorted(glob.glob(name, recursive=True))  # noqa: PTH207
        paths += map(Path, matches or [name])
    return paths


def list_directory(directory: Path) -> tuple[list[Path], dict[Path, str]]:
    """List the files to read below `directory`, and every other entry with the reason to skip it."""
    files, skip_reasons = [], {}
    for parent, directory_names, file_names in directory.walk(on_error=_raise_walk_error):
        for path in (parent / name for name in (*directory_names, *file_names)):
            if _is_hidden([path.name]):
                skip_reasons[path] = HIDDEN_REASON
            elif path.is_file():
                files.append(path)
            elif path.name not in directory_names:
                skip_reasons[path] = "It is a link to a directory, a broken link or a special file."
        directory_names[:] = [name for name in directory_names if parent / name not in skip_reasons]
    return sorted(files, key=str), dict(sorted(skip_reasons.items()))


def _raise_walk_error(error: OSError) -> None:
    raise InputError(f"The directory '{error.filename}' cannot be listed: {error.strerror}.") from error


def _is_hidden(parts: Iterable[str]) -> bool:
    return any(part not in (".", "..") and part.startswith((".", "__MACOSX", "~$")) for part in parts)


def open_streams(path: Path, *, is_explicit: bool) -> Iterator[InputStream]:
    is_stdin = str(path) == STANDARD_INPUT
    name = "standard input" if is_stdin else str(path)
    with wrap_read_errors(name):
        file = sys.stdin.buffer if is_stdin else path.open("rb")
        is_on_disk = file.seekable() and not is_stdin
        if not is_on_disk:
            pipe, file = file, tempfile.TemporaryFile()  # noqa: SIM115 (closed below)
            shutil.copyfileobj(pipe, file)
            if not is_stdin:
                pipe.close()
    with file:
        size = file.seek(0, os.SEEK_END)
        yield from _decompress_stream(
            InputStream(
                name, file, b"", size, path if is_on_disk else None, is_explicit, _DecompressionBudget(size)
            ),
            0,
        )


def _decompress_stream(stream: InputStream, depth: int) -> Iterator[InputStream]:
    with wrap_read_errors(stream.name):
        stream.file.seek(0)
        stream = stream._replace(head=stream.file.read(HEAD_SIZE_BYTES))
        stream.file.seek(0)
        if stream.head.startswith((_GZIP_MAGIC, ZIP_MAGIC)) and depth == MAX_ARCHIVE_DEPTH:
            raise InputError(f"It is an archive inside {MAX_ARCHIVE_DEPTH} others. Extract it first.")
        archive = zipfile.ZipFile(stream.file) if stream.head.startswith(ZIP_MAGIC) else None
        if archive:
            stream.budget.consume_bytes(sum(member.file_size for member in archive.infolist()))
    if stream.head.startswith(_GZIP_MAGIC):
        content = io.BufferedReader(
            _LimitedGzipReader(gzip.GzipFile(fileobj=stream.file, mode="rb"), stream.budget), 1 << 20
        )
        yield from _decompress_stream(stream._replace(file=content, size_bytes=None, path=None), depth + 1)
    elif archive is None or "xl/workbook.xml" in archive.namelist():
        stream.file.seek(0)
        yield stream
    else:
        yield from _iter_archive_members(archive, stream, depth)


def _iter_archive_members(
    archive: zipfile.ZipFile, archive_stream: InputStream, depth: int
) -> Iterator[InputStream]:
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    if not entries:
        yield archive_stream._replace(skip_reason="The archive holds no files.")
    members = []
    for entry in sorted(entries, key=lambda entry: entry.filename):
        if _is_hidden(entry.filename.split("/")):
            yield archive_stream._replace(
                name=f"{archive_stream.name}/{entry.filename}", skip_reason=HIDDEN_REASON
            )
        else:
            members.append(entry)
    for member in members:
        with wrap_read_errors(archive_stream.name):
            if member.flag_bits & 1:
                raise InputError("The archive is encrypted. Extract it first.")
            file = archive.open(member)
        with file:
            member_stream = archive_stream._replace(
                name=f"{archive_stream.name}/{member.filename}",
                file=file,
                size_bytes=member.file_size,
                path=None,
                is_explicit=archive_stream.is_explicit and len(members) == 1,
            )
            yield from _decompress_stream(member_stream, depth + 1)
