"""The kernel cache is invalidated by an edit to a kernel's dependencies, and by no other edit."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import sojourn

MODULE_SOURCES = {
    "base": "BASE = 1",
    "constants": "from sojourn.sample.base import (\n    BASE,  # A comment.\n)\nOFFSET = 10 * BASE",
    "dependent": "from sojourn.core.jit import jit_kernel\nfrom sojourn.sample import constants\n"
    "@jit_kernel\ndef get_value():\n    return constants.OFFSET",
    "independent": "from sojourn.core.jit import jit_kernel\n@jit_kernel\ndef get_value():\n    return 7",
    "__init__": "",
}
SCRIPT = """
from sojourn.sample import dependent, independent
kernels = dependent.get_value, independent.get_value
print([[kernel(), kernel.stats.cache_hits.total()] for kernel in kernels])
"""


def test_an_edit_recompiles_only_the_kernels_that_depend_on_it(tmp_path):
    package_directory = shutil.copytree(
        Path(sojourn.__file__).parent,
        tmp_path / "sojourn",
        ignore=shutil.ignore_patterns("__pycache__", "static"),
    )
    (package_directory / "sample").mkdir()
    for name, source in MODULE_SOURCES.items():
        (package_directory / "sample" / f"{name}.py").write_text(source)

    def get_values_and_cache_hits():
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment))

    assert get_values_and_cache_hits() == [[10, 0], [7, 0]]
    (package_directory / "sample" / "base.py").write_text("BASE = 25")
    for name in ("cli/options.py", "server/app.py", "io/delimited.py", "mobility/trips.py"):
        (package_directory / name).write_text("# Edited.")
    assert get_values_and_cache_hits() == [[250, 0], [7, 1]]
