"""Generates the Python, command-line and HTTP references. Usage: generate_reference.py OUTPUT_DIRECTORY"""

import sys
from pathlib import Path

from reference.command_line import render_command_line_reference
from reference.http_api import render_http_reference
from reference.python_api import render_python_reference

NOTICE = "<!-- Generated from the code by `make docs`. Edit the code, not this page. -->"
RENDERERS = {
    "python.md": render_python_reference,
    "command-line.md": render_command_line_reference,
    "http.md": render_http_reference,
}

if __name__ == "__main__":
    for file_name, render_blocks in RENDERERS.items():
        text = "\n\n".join(filter(None, (block.strip() for block in render_blocks())))
        Path(sys.argv[1], file_name).write_text(f"{NOTICE}\n\n{text}\n", encoding="utf-8")
