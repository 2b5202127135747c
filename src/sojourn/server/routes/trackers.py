"""Routes for the protocols of the OwnTracks and Overland apps.

Both apps retry a rejected batch indefinitely, so an invalid fix is dropped and counted, and the request
succeeds.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any

import polars as pl
from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic_core import from_json

from sojourn.core.api_keys import SCOPES
from sojourn.core.reports import Report
from sojourn.core.tables import FIXES
from sojourn.io.app_exports import parse_overland_features, parse_owntracks_messages
from sojourn.io.blocks import RowBlock, get_json_value
from sojourn.io.options import ReadConfig
from sojourn.io.table_validation import validate_frame
from sojourn.server import metrics
from sojourn.server.access_middleware import parse_credentials
from sojourn.server.context import require_scope, run_in_write_executor
from sojourn.server.import_summary import build_import_summary
from sojourn.server.limits import MAX_BATCH_ROWS
from sojourn.server.request_models import Identifier
from sojourn.server.responses import build_json_response

router = APIRouter(tags=["Trackers"])

UserQueryParameter = Annotated[
    Identifier | None, Query(description="The id of the phone's user. Optional with a user key.")
]
BlockReader = Callable[[Iterable[Any], ReadConfig, Report], Iterator[RowBlock]]
_JSON_REQUEST_BODY = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}}


@router.post("/owntracks", name="owntracks", response_model=list[None], openapi_extra=_JSON_REQUEST_BODY)
async def ingest_owntracks(request: Request, user: UserQueryParameter = None) -> Response:
    """Receive fixes from OwnTracks in HTTP mode. Set an API key as the password in the app."""
    content = await _parse_json_body(request)
    messages = content if isinstance(content, list) else [content]
    if any(get_json_value(message, "_type") == "encrypted" for message in messages):
        raise HTTPException(
            422, "`_type` is encrypted. Remove the app's encryption key, and use HTTPS instead."
        )
    header_user = (
        request.headers.get("x-limit-u")
        or parse_credentials(request.headers["authorization"].encode("latin-1"))[0]
    )
    await _store_fixes(
        request,
        reader=parse_owntracks_messages,
        entries=messages,
        user=user or request.auth.user or header_user or None,
    )
    return build_json_response([])


@router.post("/overland", name="overland", response_model=dict[str, Any], openapi_extra=_JSON_REQUEST_BODY)
async def ingest_overland(request: Request, user: UserQueryParameter = None) -> Response:
    """Receive fixes from Overland. Set an API key as the access token in the app."""
    locations = get_json_value(await _parse_json_body(request), "locations")
    if not isinstance(locations, list):
        raise HTTPException(422, "`locations` must be a list.")
    return await _store_fixes(
        request, reader=parse_overland_features, entries=locations, user=user or request.auth.user
    )


async def _parse_json_body(request: Request) -> Any:
    """Parse the body as JSON. An empty body, which OwnTracks sometimes sends, becomes an empty list."""
    try:
        return from_json(await request.body() or b"[]")
    except ValueError as error:
        raise HTTPException(422, f"The `body` is not JSON: {error}.") from None


@run_in_write_executor
def _store_fixes(request: Request, reader: BlockReader, entries: list[Any], user: str | None) -> Response:
    """Store the valid fixes among `entries`, and return the response that Overland expects."""
    workspace = require_scope(request, *SCOPES, user=user).workspace
    if len(entries) > MAX_BATCH_ROWS:
        raise HTTPException(
            422, f"The `body` has {len(entries):,} locations. Send at most {MAX_BATCH_ROWS:,} per request."
        )
    read_report = Report("request", "fixes")
    blocks = [block.cells for block in reader(entries, ReadConfig(user=user), read_report)]
    if not blocks:
        return build_json_response({"result": "ok"})
    fixes = pl.concat(blocks)
    if read_report.assumed_user:
        raise HTTPException(422, "`user` is required. Use a user key, or add ?user=ID to the URL.")
    has_valid_position = (pl.col("lat").abs() <= 90) & (pl.col("lon").abs() <= 180)
    valid_fixes, validation_report = validate_frame(
        fixes.with_columns(pl.when(has_valid_position).then(pl.col("lat", "lon"))), FIXES, {"timezone": "UTC"}
    )
    rejected_counts = validation_report.left_out | (
        build_import_summary(workspace.add_fixes(valid_fixes))["left_out"] if len(valid_fixes) else {}
    )
    metrics.REJECTED_FIX_COUNTER.inc(sum(rejected_counts.values()))
    return build_json_response({"result": "ok"} | ({"left_out": rejected_counts} if rejected_counts else {}))
