"""Streaming JSON parsing in bounded memory."""

import json
import re
from collections.abc import Iterator
from typing import Any

import ijson
import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.reports import Report
from sojourn.io.limits import MAX_TOKEN_BYTES
from sojourn.io.options import ReadConfig
from sojourn.io.sources import InputStream
from sojourn.io.text_decoding import iter_line_blocks, iter_utf8_chunks

MAX_NESTING_DEPTH = 500
BYTES_PER_PARSE = 1 << 16

_BRACKET_DEPTH_TABLE = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NON_BRACKET_BYTES = bytes(set(range(256)) - set(b"[{]}"))
_SEPARATOR = re.compile(rb"[\s,:\[\]{}]")


def _limit_nesting_depth(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Enforce `MAX_NESTING_DEPTH`. Brackets in strings also count, but are nearly balanced in real text."""
    depth = 0
    for chunk in chunks:
        depths = depth + np.cumsum(
            np.frombuffer(chunk.translate(_BRACKET_DEPTH_TABLE, _NON_BRACKET_BYTES), np.int8), dtype=np.int32
        )
        if len(depths) and depths.max() > MAX_NESTING_DEPTH:
            raise InputError(f"The JSON is nested more than {MAX_NESTING_DEPTH} levels deep.")
        depth = max(int(depths[-1]), 0) if len(depths) else depth
        yield chunk


def _limit_token_length(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Slice `chunks` and buffer long tokens, since the parser rescans an incomplete token on each call."""
    is_in_string, trailing_backslash, pending_bytes = False, b"", bytearray()
    for chunk in chunks:
        for start in range(0, len(chunk), BYTES_PER_PARSE):
            part = chunk[start : start + BYTES_PER_PARSE]
            unescaped_bytes = trailing_backslash + part
            if b"\\" in unescaped_bytes:
                unescaped_bytes = unescaped_bytes.replace(b"\\\\", b"").replace(b'\\"', b"")
            trailing_backslash, quote_count = (
                b"\\" * unescaped_bytes.endswith(b"\\"),
                unescaped_bytes.count(b'"'),
            )
            has_boundary = quote_count or (not is_in_string and _SEPARATOR.search(part))
            is_in_string ^= bool(quote_count % 2)
            pending_bytes += part
            if has_boundary:
                yield bytes(pending_bytes)
                pending_bytes.clear()
            elif len(pending_bytes) > MAX_TOKEN_BYTES:
                raise InputError(f"A JSON string or number is longer than {MAX_TOKEN_BYTES:,} bytes.")
    if pending_bytes:
        yield bytes(pending_bytes)


def iter_json_items(stream: InputStream, path: str, options: ReadConfig, report: Report) -> Iterator[Any]:
    """Yield the values at `path`, such as `locations.item`. Any syntax error in the file is raised."""
    stream.file.seek(0)
    items = ijson.sendable_list()
    parser = ijson.items_coro(items, path, use_float=True)
    try:
        for chunk in _limit_token_length(_limit_nesting_depth(iter_utf8_chunks(stream, options.encoding))):
            parser.send(chunk)
            yield from items
            items.clear()
        parser.close()
        yield from items
    except ijson.JSONError as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise InputError(f"The JSON is corrupt or truncated: {cause.splitlines()[0]}") from error


def iter_json_lines(stream: InputStream, options: ReadConfig, report: Report) -> Iterator[dict[str, Any]]:
    """Yield the object on each line, ignoring any prefix. A line without one is reported as rejected."""
    line_number = 0
    for block in iter_line_blocks(iter_utf8_chunks(stream, options.encoding), quoted=False):
        for line in block.splitlines():
            line_number += 1
            if line.strip():
                try:
                    record = json.loads(line[line.index(b"{") :].rstrip(b", "))
                    if b"\\ud" in line or b"\\uD" in line:
                        json.dumps(record, ensure_ascii=False).encode()
                    yield record
                except UnicodeEncodeError:
                    report.read += 1
                    report.record_rejection("an unpaired surrogate escape", 1, [line_number])
                except ValueError, RecursionError:
                    report.read += 1
                    report.record_rejection("not a JSON object", 1, [line_number])
