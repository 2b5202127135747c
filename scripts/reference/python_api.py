"""Renders the Python reference from the signatures, docstrings and option models."""

import ast
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import zip_longest
from typing import Annotated, get_origin, get_type_hints, is_typeddict

import sojourn
from reference.definitions import Definition, find_definition, find_named_classes, format_default, format_type
from reference.docstrings import Docstring
from reference.markdown import format_code, format_table
from sojourn.evaluation.registry import EVALUATORS_BY_TASK

# Public classes that are reached through an attribute instead of a return value.
_ATTRIBUTE_CLASSES = [
    ("sojourn.storage.api_keys", "Keys"),
    ("sojourn.workspace.retention", "Retention"),
    ("sojourn.core.reports", "Report"),
]
# Members that only other packages of Sojourn use.
_INTERNAL_MEMBERS = {
    "Events.is_period_selected",
    "Report.rejected",
    "Workspace.get_data_version",
}
_CLASSES_WITHOUT_PUBLIC_FIELDS = {"Parts"}


def _has_decorator(node: ast.FunctionDef | ast.ClassDef, name: str) -> bool:
    return any(ast.unparse(decorator).endswith(name) for decorator in node.decorator_list)


def _is_public_member(class_name: str, name: str) -> bool:
    return not name.startswith("_") and f"{class_name}.{name}" not in _INTERNAL_MEMBERS


def _list_methods(node: ast.ClassDef) -> list[ast.FunctionDef]:
    """List the public methods. Only a class with `@validate_keywords` has any."""
    functions = [member for member in node.body if isinstance(member, ast.FunctionDef)]
    is_public_class = _has_decorator(node, "validate_keywords")
    return [method for method in functions if is_public_class and _is_public_member(node.name, method.name)]


def _find_related_classes(definitions: Iterable[Definition]) -> dict[str, Definition]:
    """Find the classes that `definitions` return or take their options from, transitively."""
    classes, pending = {}, list(definitions)
    while pending:
        module, node, _ = definition = pending.pop()
        if isinstance(node, ast.ClassDef):
            if node.name in classes:
                continue
            classes[node.name] = definition
        for function in _list_methods(node) if isinstance(node, ast.ClassDef) else [node]:
            for annotation in (function.returns, function.args.kwarg and function.args.kwarg.annotation):
                pending += find_named_classes(module, annotation) if annotation else ()
    return classes


def _list_parameters(arguments: ast.arguments) -> Iterator[tuple[str, ast.arg | None, ast.expr | None]]:
    """List each parameter's prefix of asterisks, node and default. A bare `*` has no node."""
    positional = list(zip_longest(reversed(arguments.args), reversed(arguments.defaults)))
    yield from (("", argument, default) for argument, default in reversed(positional))
    if arguments.vararg or arguments.kwonlyargs:
        yield "*", arguments.vararg, None
    yield from (("", *pair) for pair in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True))
    if arguments.kwarg:
        yield "**", arguments.kwarg, None


def _list_fields(definition: Definition) -> Iterator[tuple[Definition, ast.AnnAssign]]:
    """List the public fields of a class with the class that declares each, the inherited ones first."""
    for base in definition.node.bases:
        if base_definition := find_definition(definition.module, ast.unparse(base)):
            yield from _list_fields(base_definition)
    if (class_name := definition.node.name) not in _CLASSES_WITHOUT_PUBLIC_FIELDS:
        for member in definition.node.body:
            if isinstance(member, ast.AnnAssign) and _is_public_member(class_name, member.target.id):
                yield definition, member


class _Renderer:
    """Renders definitions, omitting the parameters and fields whose types are not in `public_names`."""

    def __init__(self, public_names: set[str]) -> None:
        self._public_names = public_names

    def render_function(
        self, module: str, node: ast.FunctionDef, name: str, skipped_count: int = 0
    ) -> Iterator[str]:
        """Render a function whose first `skipped_count` parameters the caller does not pass."""
        docstring = Docstring(ast.get_docstring(node))
        parameters, table = self._format_parameters(module, node, docstring, skipped_count)
        signature = name if _has_decorator(node, "property") else f"{name}({parameters})"
        return_type = format_type(module, node.returns, self._public_names)
        if return_type and _has_decorator(node, "contextmanager"):
            return_type = "ContextManager"
        yield format_code(f"{signature} -> {return_type}" if return_type else signature)
        yield from (docstring.description, table, *docstring.render_sections())

    def render_class(self, definition: Definition, heading_prefix: str) -> Iterator[str]:
        module, node, _ = definition
        docstring = Docstring(ast.get_docstring(node))
        yield f"{heading_prefix} {node.name}\n\n{docstring.description}"
        constructor = next(
            (member for member in node.body if getattr(member, "name", "") == "__init__"), None
        )
        if constructor and node.name in sojourn.__all__:
            constructor_docstring = (
                docstring if docstring.get_entries("Args") else Docstring(ast.get_docstring(constructor))
            )
            parameters, table = self._format_parameters(module, constructor, constructor_docstring, 1)
            yield from (f"`{node.name}({parameters})`", table)
        yield format_table("Field, Type, Default, Meaning", self._format_fields(definition))
        yield from docstring.render_sections()
        for method in _list_methods(node):
            yield f"{heading_prefix}# {node.name}.{method.name}"
            skipped_count = 0 if _has_decorator(method, "staticmethod") else 1
            yield from self.render_function(module, method, method.name, skipped_count)

    def _format_parameters(
        self, module: str, node: ast.FunctionDef, docstring: Docstring, skipped_count: int
    ) -> tuple[str, str]:
        """Format the parameter list of the signature, and the table of parameters."""
        descriptions, signature_parts, rows = docstring.get_entries("Args"), [], []
        for prefix, argument, default in list(_list_parameters(node.args))[skipped_count:]:
            if argument is None:
                signature_parts.append(prefix)
                continue
            type_text = format_type(module, argument.annotation, self._public_names)
            if type_text is None and default is not None:
                continue
            name = prefix + argument.arg
            signature_parts.append(f"{name}={format_default(module, default)}" if default else name)
            type_cell = format_code(type_text)
            if type_text and type_text.startswith("Unpack["):
                model_name = type_text.removeprefix("Unpack[").removesuffix("]")
                type_cell = f"The fields of [{model_name}](#{model_name.lower()})"
            rows.append((format_code(name), type_cell, descriptions.get(argument.arg, "")))
        return ", ".join(signature_parts), format_table("Parameter, Type, Meaning", rows)

    def _format_fields(self, definition: Definition) -> Iterator[tuple[str, str, str, str]]:
        """Format each field. Its description is from its `Option`, the docstring or its comment."""
        for (module, class_node, lines), field in _list_fields(definition):
            name, annotation, default = field.target.id, field.annotation, ""
            description = Docstring(ast.get_docstring(class_node)).get_entries("Attributes").get(name)
            description = description or lines[field.end_lineno - 1].partition("  # ")[2]
            model = getattr(import_module(module), class_node.name)
            hint = is_typeddict(model) and get_type_hints(model, include_extras=True)[name]
            if get_origin(hint) is Annotated:
                annotation, (option,) = annotation.slice.elts[0], hint.__metadata__
                description, default = option.description, repr(option.default)
                if bounds := option.format_range():
                    description += f" It must be a number {bounds}."
            if type_text := format_type(module, annotation, self._public_names):
                yield format_code(name), format_code(type_text), format_code(default), description


def render_python_reference() -> Iterator[str]:
    exports = [find_definition("sojourn", name) for name in sojourn.__all__]
    errors = [definition for definition in exports if definition.node.name.endswith("Error")]
    evaluators = {
        task: find_definition(function.__module__, function.__name__)
        for task, function in EVALUATORS_BY_TASK.items()
    }
    attribute_classes = [find_definition(module, name) for module, name in _ATTRIBUTE_CLASSES]
    classes = _find_related_classes([*exports, *evaluators.values(), *attribute_classes])
    renderer = _Renderer(set(classes))

    yield "# Python reference"
    yield (
        "`**options` takes the fields of an [option type](#options-and-results) as keyword arguments. "
        "A duration is a `timedelta`, or text such as `30s`, `5min`, `6h`, `1d` or `12w`. "
        "An unknown keyword raises an `InputError`. "
        "A `DataFrame` is a Polars frame, with the columns in [Tables and columns](data.md)."
    )
    yield "## Functions"
    for module, node, _ in exports:
        if isinstance(node, ast.FunctionDef):
            yield f"### {node.name}"
            yield from renderer.render_function(module, node, f"sojourn.{node.name}")
    for definition in exports:
        if isinstance(definition.node, ast.ClassDef) and definition not in errors:
            yield from renderer.render_class(definition, "##")
    yield "## Evaluations\n\n`Workspace.evaluate` takes these options for each task."
    for task, (module, node, _) in evaluators.items():
        yield f"### {task}"
        yield from renderer.render_function(module, node, "evaluate", 1)
    yield "## Options and results"
    for name in sorted(classes.keys() - set(sojourn.__all__)):
        yield from renderer.render_class(classes[name], "###")
    yield "## Errors"
    yield format_table(
        "Error, Meaning", [(format_code(node.name), ast.get_docstring(node)) for _, node, _ in errors]
    )
