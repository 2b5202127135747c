"""Parsers for the examples, anchors and links in the documentation's pages."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]

# A block is skipped if the line above it is `<!-- not run: why -->`.
_BLOCK = re.compile(
    r"(?P<skip_reason><!-- not run: \w.*? -->\s*)?"
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<code>(?s:.*?))^(?P=indent)```$",
    re.MULTILINE,
)
_LANGUAGES = {"sh": "sh", "bash": "sh", "shell": "sh", "python": "python", "py": "python"}


class Example(NamedTuple):
    language: str
    code: str
    expected_output: str | None = None


def get_page_name(page):
    return page.relative_to(ROOT).as_posix()


def parse_examples(page):
    """List the runnable examples. An `output` block is the expected output of the preceding example."""
    examples, follows_example = [], False
    for block in _BLOCK.finditer(page.read_text(encoding="utf-8")):
        content = re.sub(f"(?m)^{block['indent']}", "", block["code"])
        if block["language"] == "output":
            assert follows_example, f"This output block does not follow a runnable example:\n{content}"
            examples[-1] = examples[-1]._replace(expected_output=content)
        if follows_example := block["language"] in _LANGUAGES and not block["skip_reason"]:
            examples.append(Example(_LANGUAGES[block["language"]], content))
    return examples


def _read_prose(page):
    return _BLOCK.sub("", page.read_text(encoding="utf-8"))


def parse_anchors(page):
    """List the anchors that GitHub generates from the page's headings."""
    anchors = []
    for heading in re.findall(r"(?m)^#+ (.*)", _read_prose(page)):
        anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        duplicate_count = sum(bool(re.fullmatch(rf"{anchor}(-\d+)?", previous)) for previous in anchors)
        anchors.append(f"{anchor}-{duplicate_count}" if anchor in anchors else anchor)
    return anchors


def parse_links(page):
    """List the relative links as pairs of target path and anchor."""
    targets = re.findall(r"\]\(([^)\s:]+)\)", re.sub(r"`[^`\n]*`", "", _read_prose(page)))
    parts = (target.partition("#") for target in targets)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]
