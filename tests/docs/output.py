"""Assertions on the output of the documentation's examples."""

import re

# The output of `sojourn.show_progress`, which depends on the machine's speed and its kernel cache.
_PROGRESS_LINE = re.compile(r"(?m)^[A-Z].*( \.\.\.|: \d+%)\n")
_EMPTY_RESULT = re.compile(r"(?m)^(\[\]$|Wrote 0 rows|shape: \(0,)")
# Without rows, each column is as wide as its header.
_UNPADDED_HEADER = re.compile(r"[a-z][\w@]*(  [a-z][\w@]*)+")


def remove_progress_lines(output):
    return _PROGRESS_LINE.sub("", output)


def assert_has_result(output, command):
    """Fail if `output` is blank or contains an empty table."""
    assert output.strip(), f"`{command}` printed nothing."
    lines = ["", *output.splitlines(), ""]
    has_header_without_rows = any(
        _UNPADDED_HEADER.fullmatch(line) and "  " not in previous_line and "  " not in next_line
        for previous_line, line, next_line in zip(lines, lines[1:], lines[2:], strict=False)
    )
    is_empty = has_header_without_rows or _EMPTY_RESULT.search(output)
    assert not is_empty, f"`{command}` printed an empty table:\n{output}"


def _normalize_lines(text):
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def assert_output_matches(output, expected):
    """Compare all of `output`, ignoring blank lines and the width of spaces.

    In `expected`, a line of `...` matches any number of lines, and `...` in a line any text in that line.
    """
    assert re.search(r"\w", expected), "The expected output has only wildcards."
    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else ".+".join(map(re.escape, line.split("..."))) + r"\n"
        for line in _normalize_lines(expected)
    )
    actual = "".join(f"{line}\n" for line in _normalize_lines(output))
    assert re.fullmatch(pattern, actual), f"Expected output:\n{expected}\nActual output:\n{output}"
