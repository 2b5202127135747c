"""Derives the query parameters of a route from an option model."""

from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import Field, ValidationError, create_model

from sojourn.core.options import OptionField, get_option_fields
from sojourn.server.limits import MAX_K
from sojourn.server.parameters import ResponseFormat
from sojourn.server.request_models import Identifier, RequestParameters


class ParameterParser:
    """Parses the path parameter `user`, the fields of an option model, and `format`.

    It calls Pydantic directly, because FastAPI's parsing takes 20% of the time of a next-place request.
    """

    def __init__(self, option_model: type, **extra_fields: Any) -> None:
        """`extra_fields` are further parameters, as pairs of a type and a `Field`."""
        option_fields = get_option_fields(option_model)
        self._list_names = {name for name, field in option_fields.items() if field.value_type == list[str]}
        self._model = create_model(
            option_model.__name__,
            __base__=RequestParameters,
            user=Identifier,
            **{name: _build_pydantic_field(field) for name, field in option_fields.items()},
            **extra_fields,
            format=(ResponseFormat, Field("json", description="The format of the response.")),
        )

    def parse_request(self, request: Request) -> dict[str, Any]:
        query = request.query_params
        values = {name: query.getlist(name) if name in self._list_names else query[name] for name in query}
        try:
            return dict(vars(self._model.model_validate(values | request.path_params)))
        except ValidationError as error:
            raise RequestValidationError(
                [detail | {"loc": ("query", *detail["loc"])} for detail in error.errors()]
            ) from None

    def build_openapi_extra(self) -> dict[str, Any]:
        return {
            "parameters": [
                {"name": name, "description": schema.pop("description", ""), "schema": schema}
                | ({"in": "path", "required": True} if name == "user" else {"in": "query"})
                for name, schema in self._model.model_json_schema()["properties"].items()
            ]
        }


def _build_pydantic_field(field: OptionField) -> Any:
    option, is_list = field.option, field.value_type == list[str]
    value_type: Any = list[Identifier] if is_list else field.value_type
    return value_type | None if option.default is None else value_type, Field(
        option.default,
        description=option.description + " May be repeated." * is_list,
        ge=option.minimum,
        gt=option.exclusive_minimum,
        le=MAX_K if option.is_result_count else option.maximum,
        max_length=MAX_K if is_list else None,
    )
