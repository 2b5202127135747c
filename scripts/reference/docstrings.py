"""Parses and renders Google-style docstrings."""

import re
import textwrap
from collections.abc import Iterator

from reference.markdown import format_table

_SECTION_PATTERN = re.compile(r"(?m)^(Args|Attributes|Returns|Yields|Raises|Examples?):\n((?:(?: +.*)?\n)+)")


class Docstring:
    def __init__(self, text: str | None) -> None:
        text = f"{text or ''}\n"
        self.description = _SECTION_PATTERN.sub("", text).strip()
        self._sections = {
            title: textwrap.dedent(body).strip() for title, body in _SECTION_PATTERN.findall(text)
        }

    def get_entries(self, title: str) -> dict[str, str]:
        """Return a section's `name: text` entries, with their continuation lines joined."""
        lines = re.sub(r"\n +", " ", self._sections.get(title, ""))
        return dict(re.findall(r"(?m)^\**(\w+): (.*)", lines))

    def render_sections(self) -> Iterator[str]:
        """Render the sections that follow the table of parameters or fields."""
        for title in ("Returns", "Yields"):
            if title in self._sections:
                yield f"**{title}:** {' '.join(self._sections[title].split())}"
        yield format_table(
            "Raises, If", ((f"`{name}`", text) for name, text in self.get_entries("Raises").items())
        )
        if example := self._sections.get("Example") or self._sections.get("Examples"):
            # The manual's tests run every `python` block in one sample workspace, which these do not fit.
            yield f"```pycon\n{example}\n```"
