"""Converts every error response to JSON, including those for shutdowns and unexpected exceptions."""

import asyncio
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sojourn.core.error_log import log_exception
from sojourn.server.jobs import NDJSON_MEDIA_TYPE, encode_error_line
from sojourn.server.responses import build_error_response


class ErrorMiddleware:
    def __init__(self, app: ASGIApp, request_tasks: set[asyncio.Task[object]]) -> None:
        """Track the tasks of unfinished requests in `request_tasks`, so that a shutdown can await them."""
        self._app, self._request_tasks = app, request_tasks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        content_type: str | None = None  # None until the response starts.
        is_complete = False

        async def send_message(message: Message) -> None:
            nonlocal content_type, is_complete
            if is_complete:
                return
            if message["type"] == "http.response.start":
                headers, status = Headers(raw=message["headers"]), message["status"]
                content_type = headers.get("content-type", "")
                if status >= 400 and content_type != "application/json":
                    is_complete = True
                    range_headers = {name: headers[name] for name in ["content-range"] if name in headers}
                    response = build_error_response(status, HTTPStatus(status).phrase, None, range_headers)
                    await response(scope, receive, send)
                    return
            else:
                is_complete = not message.get("more_body")
            await send(message)

        async def send_error(status: int, error_message: str) -> None:
            if content_type is None:
                await build_error_response(status, error_message)(scope, receive, send_message)
            elif content_type == NDJSON_MEDIA_TYPE:
                await send_message(
                    {"type": "http.response.body", "body": encode_error_line(status, error_message)}
                )

        task = asyncio.current_task()
        assert task
        self._request_tasks.add(task)
        try:
            await self._app(scope, receive, send_message)
        except ClientDisconnect:
            await send_error(400, "The client disconnected before the body was complete.")
        except asyncio.CancelledError:  # Uvicorn cancels the requests that outlast its shutdown timeout.
            await send_error(503, "The server is shutting down. Send the request again after it restarts.")
        except Exception as error:
            log_exception("A request", error)
            await send_error(500, "Internal server error. The server's log has the traceback.")
        finally:
            self._request_tasks.discard(task)


class JsonCorsMiddleware(CORSMiddleware):
    def preflight_response(self, request_headers: Headers) -> Response:
        response = super().preflight_response(request_headers)
        if response.status_code < 400:
            return response
        return build_error_response(
            response.status_code, f"{bytes(response.body).decode()}.", None, {"Vary": "Origin"}
        )
