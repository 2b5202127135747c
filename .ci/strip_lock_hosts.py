"""Remove index hosts from `uv.lock`, which keeps its versions, file names and hashes.

The lock file then installs through whichever index a machine is configured with. Exits with status 1 if the
file changed, as a pre-commit hook does.
"""

import re
import sys
from pathlib import Path

LOCK_PATH = Path(__file__).resolve().parents[1] / "uv.lock"

original = LOCK_PATH.read_text()
stripped = re.sub(r'registry = "https?://[^"]*"', 'registry = "index"', original)
stripped = re.sub(r'url = "https?://[^"]*/([^/"]*)"', r'path = "\1"', stripped)
LOCK_PATH.write_text(stripped)
sys.exit(stripped != original)
