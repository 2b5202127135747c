"""Renders the HTTP reference from the server's OpenAPI specification."""

import os
import tempfile
from collections.abc import Iterator
from typing import Any

import sojourn
from reference.markdown import format_code, format_table
from sojourn.server.app import create_app
from sojourn.server.settings import SETTINGS_VARIABLE, ServerSettings

Schema = dict[str, Any]


def _format_type(schema: Schema) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(map(_format_type, schema["anyOf"])))
    if "enum" in schema:
        return ", ".join(map(format_code, schema["enum"]))
    if "items" in schema:
        return f"list of {_format_type(schema['items'])}"
    type_name = schema.get("format") or schema.get("type", "any")
    if "minimum" in schema and "maximum" in schema:
        return f"{type_name}, {schema['minimum']:,.0f} to {schema['maximum']:,.0f}"
    return str(type_name)


def _format_field(name: str, schema: Schema, is_required: bool, description: str = "") -> tuple[str, ...]:
    default = "required" if is_required else format_code(schema.get("default"))
    default = default.lower() if isinstance(schema.get("default"), bool) else default
    return format_code(name), _format_type(schema), default, description or schema.get("description", "")


def _format_content(message: Schema) -> str:
    return "; or ".join(
        _format_type(content.get("schema", {}))
        if media_type == "application/json"
        else format_code(media_type)
        for media_type, content in message["content"].items()
    )


def _build_specification() -> Schema:
    with tempfile.TemporaryDirectory() as directory, sojourn.open(directory):
        os.environ[SETTINGS_VARIABLE] = ServerSettings(location=directory).model_dump_json()
        app = create_app()
        app.state.context.workspace.close()
        return app.openapi()


def render_http_reference() -> Iterator[str]:
    yield "# HTTP reference"
    yield (
        "Send a key as `Authorization: Bearer KEY`. [The server](server.md) lists what each scope allows. "
        "A running server has this reference at `/v1/docs`, and as OpenAPI at `/v1/openapi.json`."
    )
    specification = _build_specification()
    yield "## Requests"
    for path, operations in specification["paths"].items():
        for method, operation in operations.items():
            yield f"### {method.upper()} {path}\n\n{operation.get('description', '')}"
            rows = (
                _format_field(
                    field["name"], field["schema"], field.get("required", False), field.get("description", "")
                )
                for field in operation.get("parameters", ())
                if field["in"] == "query"
            )
            yield format_table("Parameter, Type, Default, Meaning", rows).replace(" or null", "")
            if "requestBody" in operation:
                yield f"Body: {_format_content(operation['requestBody'])}."
            yield f"Response: {_format_content(operation['responses']['200'])}."
    responses = specification["paths"]["/v1/info"]["get"]["responses"]
    yield f"## Errors\n\nEach error response has the body {_format_content(responses['422'])}."
    yield format_table(
        "Status, Meaning",
        ((status, response["description"]) for status, response in responses.items() if status != "200"),
    )
    yield "## Objects"
    for name, schema in specification["components"]["schemas"].items():
        yield f"### {name}\n\n{schema.get('description', '')}"
        required_names = schema.get("required", ())
        rows = (
            _format_field(field_name, field, field_name in required_names)
            for field_name, field in schema["properties"].items()
        )
        yield format_table("Field, Type, Default, Meaning", rows)
