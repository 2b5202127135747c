"""Finds definitions in the source, which has the annotations as written and the fields' comments."""

import ast
from collections.abc import Collection, Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple


class Definition(NamedTuple):
    module: str
    node: Any  # A function, a class, or the assignment of a type alias.
    lines: list[str]  # The module's source.


@cache
def _parse_module(module: str) -> tuple[ast.Module, list[str]]:
    source = Path(find_spec(module).origin).read_text(encoding="utf-8")
    return ast.parse(source), source.splitlines()


@cache
def find_definition(module: str, name: str) -> Definition | None:
    """Find the definition of `name` in `module`, following imports. Return None if it is not Sojourn's."""
    if not module.startswith("sojourn"):
        return None
    tree, lines = _parse_module(module)
    for node in tree.body:
        match node:
            case (
                ast.FunctionDef(name=defined_name)
                | ast.ClassDef(name=defined_name)
                | ast.TypeAlias(name=ast.Name(defined_name))
                | ast.Assign(targets=[ast.Name(defined_name)])
            ) if defined_name == name:
                return Definition(module, node, lines)
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return find_definition(node.module, name)
    return None


def _get_aliased_type(definition: Definition) -> ast.expr | None:
    """Return the target of a type alias, or the base of a subclass of `list`."""
    if isinstance(definition.node, ast.ClassDef):
        return next((base for base in definition.node.bases if ast.unparse(base).startswith("list[")), None)
    return getattr(definition.node, "value", None)


def find_named_classes(module: str, annotation: ast.expr) -> Iterator[Definition]:
    """Find the classes of Sojourn in an annotation, including those behind type aliases."""
    for node in ast.walk(annotation):
        if isinstance(node, ast.Name) and (definition := find_definition(module, node.id)):
            if aliased_type := _get_aliased_type(definition):
                yield from find_named_classes(definition.module, aliased_type)
            else:
                yield definition


def format_type(module: str, annotation: ast.expr, public_names: Collection[str]) -> str | None:
    """Format an annotation without type aliases, module names or classes outside `public_names`.

    Returns:
        None if a caller cannot construct any value of the type except None.
    """
    members = _list_union_members(module, annotation, public_names)
    public_members = list(dict.fromkeys(filter(None, members)))
    if None in members and set(public_members) <= {"None"}:
        return None
    return " | ".join(sorted(public_members, key=lambda member: member == "None"))


def _list_union_members(module: str, node: ast.expr, public_names: Collection[str]) -> list[str | None]:
    """Format each member of a union, with None for an internal one."""
    match node:
        case ast.BinOp(left=left, right=right):
            return [
                member for side in (left, right) for member in _list_union_members(module, side, public_names)
            ]
        case ast.Name(name) if definition := find_definition(module, name):
            if aliased_type := _get_aliased_type(definition):
                return _list_union_members(definition.module, aliased_type, public_names)
            return [name if name in public_names else None]
        case ast.Attribute(attr=name):
            return [name]
        case ast.Subscript(value=value, slice=arguments):
            parts = [format_type(module, part, public_names) for part in (value, arguments)]
            return [None if None in parts else "{}[{}]".format(*parts)]
        case ast.Tuple(elts=elements) | ast.List(elts=elements):
            parts = [format_type(module, element, public_names) for element in elements]
            template = "[{}]" if isinstance(node, ast.List) else "{}"
            return [None if None in parts else template.format(", ".join(parts))]
    return [ast.unparse(node).replace("'", '"')]


def format_default(module: str, default: ast.expr) -> str:
    """Format a default value. A constant is replaced with its value, and a function with `...`."""
    text = ast.unparse(default)
    if isinstance(default, ast.Name | ast.Attribute):
        value = attrgetter(text)(import_module(module))
        text = "..." if callable(value) else repr(value).removeprefix("datetime.")
    return text.replace("'", '"')
