"""Decoding of text to UTF-8, in chunks or in blocks of whole lines."""

import codecs
from collections.abc import Iterator

from sojourn.core.errors import InputError
from sojourn.io.sources import InputStream

BLOCK_SIZE_BYTES = 1 << 24
MAX_LINE_LENGTH = 1 << 20  # Lines up to this length are accepted. Twice this is always rejected.
MAX_LINES_PER_CELL = 1000


def decode_head(head: bytes) -> str:
    """Decode a file's first bytes for format detection, which depends only on ASCII characters."""
    return head.replace(b"\0", b"").decode("ascii", "ignore").lstrip()


def build_encoding_error(line_number: int, encoding: str) -> InputError:
    return InputError(
        f"Line {line_number:,} is not valid {encoding}. Set `encoding` to the file's encoding, "
        "such as cp1252 or utf-16, or save the file as UTF-8.",
        field="encoding",
    )


def iter_utf8_chunks(stream: InputStream, encoding: str | None) -> Iterator[bytes]:
    """Decode `stream` strictly as `encoding` (UTF-8 by default), and yield UTF-8 without a BOM."""
    encoding = stream.encoding or encoding or "UTF-8"
    decoder, line_number, is_first = codecs.getincrementaldecoder(encoding)(), 1, True
    try:
        while chunk := stream.file.read(BLOCK_SIZE_BYTES) + stream.file.readline(MAX_LINE_LENGTH):
            chunk = decoder.decode(chunk).encode()
            if is_first and b"\0" in chunk[:4]:  # ASCII text in UTF-16 without a BOM decodes as UTF-8.
                raise build_encoding_error(1, encoding)
            yield chunk.removeprefix(codecs.BOM_UTF8) if is_first else chunk
            line_number, is_first = line_number + _count_line_breaks(chunk), False
        decoder.decode(b"", final=True)
    except UnicodeError as error:
        valid_prefix = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        raise build_encoding_error(line_number + _count_line_breaks(valid_prefix), encoding) from error


def _count_line_breaks(content: bytes) -> int:
    return content.count(b"\n") or content.count(b"\r")


def iter_line_blocks(chunks: Iterator[bytes], *, quoted: bool) -> Iterator[bytes]:
    """Yield blocks that end at a line break. If `quoted`, that break is outside any quoted cell."""
    block, has_cr_line_breaks = next(chunks, b""), None
    while block:
        next_chunk = next(chunks, b"")
        has_cr_line_breaks = b"\n" not in block if has_cr_line_breaks is None else has_cr_line_breaks
        block = block.replace(b"\r", b"\n") if has_cr_line_breaks else block
        for start in range(0, len(block) - MAX_LINE_LENGTH, MAX_LINE_LENGTH):
            if block.find(b"\n", start, start + MAX_LINE_LENGTH + 1) < 0:
                raise InputError(f"A line is longer than {MAX_LINE_LENGTH:,} characters.")
        end = _find_last_line_break(block, quoted) if next_chunk else len(block)
        if end:
            yield block[:end]
        block = block[end:] + next_chunk


def split_block(block: bytes, max_line_count: int, *, quoted: bool) -> Iterator[bytes]:
    """Halve `block` at line breaks until no part has more than `max_line_count` lines."""
    if block.count(b"\n") > max_line_count:
        middle = block.find(b"\n", len(block) // 2, -1) + 1 or len(block) // 2
        if end := _find_last_line_break(block[:middle], quoted):
            yield from split_block(block[:end], max_line_count, quoted=quoted)
            yield from split_block(block[end:], max_line_count, quoted=quoted)
            return
    yield block


def _find_last_line_break(block: bytes, quoted: bool) -> int:
    last_end = end = block.rfind(b"\n") + 1
    quote_count = block.count(b'"', 0, end) if quoted and b'"' in block else 0
    for _ in range(MAX_LINES_PER_CELL):
        if quote_count % 2 == 0:
            return end
        previous_end = block.rfind(b"\n", 0, end - 1) + 1
        quote_count, end = quote_count - block.count(b'"', previous_end, end), previous_end
    return last_end  # The quote is unmatched, and does not open a cell.
