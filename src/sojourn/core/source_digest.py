"""Hashes a module's source together with the source of every Sojourn module that it imports."""

import hashlib
import re
from functools import cache
from pathlib import Path

_SOURCE_ROOT = Path(__file__).parents[2]
# Runs at start-up, where `ast.parse` is too slow. `tests/test_layers.py` checks that it misses no import.
_IMPORT_PATTERN = re.compile(r"from (sojourn[\w.]*) import (\([^)]*\)|.*)|import (sojourn[\w.]*)")


@cache
def _find_source_path(name: str) -> Path | None:
    """Find the file of a dotted module or package name, without importing it."""
    stem = _SOURCE_ROOT.joinpath(*name.split("."))
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)


@cache
def _read_source(path: Path) -> str:
    return path.read_text(encoding="utf-8")


@cache
def find_imports(path: Path) -> frozenset[Path]:
    """Find the files of the Sojourn modules that the file at `path` imports directly."""
    paths = set()
    for parent, names, module in _IMPORT_PATTERN.findall(_read_source(path)):
        if module:
            paths.add(_find_source_path(module))
        for name in re.findall(r"(\w+)(?: as \w+)?", re.sub("#.*", "", names)):
            # A name is a submodule of `parent`, or else is defined in it.
            is_package = (parent_path := _find_source_path(parent)) and parent_path.name == "__init__.py"
            paths.add((is_package and _find_source_path(f"{parent}.{name}")) or parent_path)
    return frozenset(filter(None, paths))


def find_dependencies(path: Path) -> set[Path]:
    """Return `path` and the files that it imports, directly or transitively."""
    dependencies, pending_paths = set[Path](), {path}
    while pending_paths:
        dependencies |= pending_paths
        pending_paths = set[Path]().union(*map(find_imports, pending_paths)) - dependencies
    return dependencies


@cache
def _hash_source(path: Path) -> bytes:
    return hashlib.sha256(_read_source(path).encode()).digest()


@cache
def compute_source_digest(path: Path) -> str:
    """Hash the contents of `find_dependencies(path)`. The install location does not affect the result."""
    return hashlib.sha256(b"".join(sorted(map(_hash_source, find_dependencies(path))))).hexdigest()
