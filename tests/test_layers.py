"""Imports follow the layer order, including imports inside functions and `TYPE_CHECKING` blocks."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from graphlib import TopologicalSorter
from pathlib import Path

from sojourn.core.source_digest import find_dependencies, find_imports

SOURCE_ROOT = Path(__file__).parents[1] / "src" / "sojourn"

# The packages that each package may import, besides `core`. `__init__` is the top-level `sojourn` module.
ENGINE_PACKAGES = {"evaluation", "datasets", "recommenders", "timeseries", "timeline", "index", "storage"}
ENGINE_PACKAGES |= {"mobility", "execution", "io"}
ALLOWED_IMPORTS = {
    "__main__": {"cli"},
    "cli": {"server", "__init__", "workspace", *ENGINE_PACKAGES},
    "server": {"__init__", "workspace", "io"},
    "__init__": {"workspace", *ENGINE_PACKAGES},
    "workspace": ENGINE_PACKAGES,
    "evaluation": {"recommenders", "timeseries", "index", "mobility", "io"},
    "datasets": {"io"},
    "recommenders": {"index", "execution"},
    "timeseries": {"index", "io"},  # Events from files follow the index's rules for places.
    "timeline": {"index", "storage", "mobility", "execution"},
    "index": {"storage"},
    "storage": {"mobility"},
    "mobility": {"execution", "io"},
    "execution": {"io"},
    "io": set(),
    "core": set(),
}
# Option models import only `core`, so the server may import them from any package.
OPTION_MODULE = "options"

Module = tuple[str, ...]  # The parts of its path below `SOURCE_ROOT`, without the suffix.
MODULES = {path.relative_to(SOURCE_ROOT).with_suffix("").parts: path for path in SOURCE_ROOT.rglob("*.py")}


def resolve_module(name: str) -> Module:
    """Return the module that the dotted `name` refers to or is defined in."""
    parts = tuple(name.split(".")[1:])
    candidates = (parts, (*parts, "__init__"), parts[:-1], (*parts[:-1], "__init__"))
    return next(candidate for candidate in candidates if candidate in MODULES)


def find_imported_names(module: Module) -> Iterator[str]:
    for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = ("sojourn", *module)[: -node.level] if node.level else ()
            yield from (".".join(filter(None, (*package, node.module, alias.name))) for alias in node.names)


IMPORTS = {
    (module, resolve_module(name))
    for module in MODULES
    for name in find_imported_names(module)
    if name.partition(".")[0] == "sojourn"
}


def test_every_package_has_a_layer():
    assert set(ALLOWED_IMPORTS) == {module[0] for module in MODULES}


def test_imports_follow_the_layers():
    forbidden_imports = [
        f"{'.'.join(module)} imports {'.'.join(imported)}"
        for module, imported in sorted(IMPORTS)
        if imported[0] not in {module[0], "core", *ALLOWED_IMPORTS[module[0]]}
        and (module[0], imported[-1]) != ("server", OPTION_MODULE)
    ]
    assert forbidden_imports == []


def test_the_kernel_cache_key_misses_no_import():
    missed_imports = [
        (module, imported)
        for module, imported in IMPORTS
        if MODULES[imported] not in find_imports(MODULES[module])
    ]
    assert missed_imports == []


def test_no_kernel_depends_on_an_interface_or_a_reader():
    """An edit to these packages would recompile the kernel."""
    for path in MODULES.values():
        if b"@jit_kernel\n" in path.read_bytes():
            packages = {
                dependency.relative_to(SOURCE_ROOT).parts[0] for dependency in find_dependencies(path)
            }
            assert not packages & {"cli", "server", "io"}, path


def test_no_package_has_an_import_cycle():
    """Check sibling modules for cycles. A subpackage counts as one module."""
    import_graph = defaultdict(set)
    for module, imported in IMPORTS:
        depth = next(depth for depth in range(1, len(module) + 1) if module[:depth] != imported[:depth])
        import_graph[".".join(module[:depth])].add(".".join(imported[:depth]))
    TopologicalSorter(import_graph).prepare()  # Its error names the cycle.
