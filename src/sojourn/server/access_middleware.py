"""Checks a request's API key, rate limit and size before its body is read, and records its metrics."""

import binascii
import time
from base64 import b64decode

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sojourn.core.errors import SojournError
from sojourn.server import limits, metrics
from sojourn.server.context import ServerContext
from sojourn.server.error_middleware import ErrorMiddleware
from sojourn.server.key_command import build_key_command_for_caller
from sojourn.server.responses import build_error_response, build_unavailable_response

UNAUTHENTICATED_PATHS = ("/v1/health", "/v1/ready", "/v1/openapi.json", "/v1/docs")
UPLOAD_PATH = "/v1/imports"


def parse_credentials(header: bytes) -> tuple[str | None, str]:
    """Parse an `Authorization` header with the Bearer or Basic scheme.

    Basic is supported because OwnTracks can send an API key only as a password.

    Returns:
        The Basic user name or None, and the API key. The key is empty if the header is invalid.
    """
    scheme, _, credentials = header.partition(b" ")
    if scheme.lower() != b"basic":
        return None, credentials.strip().decode("latin-1") if scheme.lower() == b"bearer" else ""
    try:
        username, _, password = b64decode(credentials).decode(errors="replace").rpartition(":")
    except binascii.Error:
        return None, ""
    return username, password


class AccessMiddleware:
    def __init__(self, app: ASGIApp, context: ServerContext) -> None:
        self._app, self._context, settings = app, context, context.settings
        self._handle_request = ErrorMiddleware(self._dispatch, context.request_tasks)
        self._rate_limiter = limits.RateLimiter(settings.rate, settings.user_rate)
        content_security_policy = (
            f"default-src 'self'; img-src 'self' data: blob: {settings.tile_origin}; "
            f"connect-src 'self' {settings.tile_origin}; style-src 'self' 'unsafe-inline'; "
            "worker-src 'self' blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
        )
        self._security_headers = [
            (b"content-security-policy", content_security_policy.encode()),
            (b"x-content-type-options", b"nosniff"),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time, status, requires_key = time.perf_counter(), 500, _requires_key(scope["path"])

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                cache_header = (b"cache-control", b"no-store" if requires_key else b"no-cache")
                message["headers"] = [*message["headers"], *self._security_headers, cache_header]
            await send(message)

        try:
            await self._handle_request(scope, receive, send_with_headers)
        finally:
            metrics.record_request(scope, status, time.perf_counter() - start_time)

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        max_bytes = limits.MAX_UPLOAD_BYTES if scope["path"] == UPLOAD_PATH else limits.MAX_BODY_BYTES
        error_response = await self._check_access(scope, max_bytes) if _requires_key(scope["path"]) else None
        await (error_response or self._app)(scope, _limit_body_size(receive, max_bytes), send)

    async def _check_access(self, scope: Scope, max_bytes: int) -> Response | None:
        """Store the API key in `scope["auth"]`, and return an error response if the request is rejected."""
        headers = dict(scope["headers"])
        try:
            secret = parse_credentials(headers.get(b"authorization", b""))[1]
            key = scope["auth"] = await self._context.run_lookup(self._context.workspace.keys.find, secret)
        except SojournError as error:  # Its message has the database location, and the caller is unknown.
            return build_unavailable_response(error)
        if key is None:
            command = build_key_command_for_caller(self._context.settings.location, scope)
            message = f"A valid API key is required, as `Authorization: Bearer KEY`. Create one: `{command}`"
            return build_error_response(401, message, "Authorization", {"WWW-Authenticate": "Bearer"})
        if not self._rate_limiter.try_acquire_token(key):
            rate_per_s = self._rate_limiter.get_rate(key)
            message = f"This key exceeded its rate limit of {rate_per_s:g} requests per second. Retry later."
            return build_error_response(429, message, None, {"Retry-After": "1"})
        if int(headers.get(b"content-length", 0)) > max_bytes:
            return build_error_response(413, _format_size_error(max_bytes), "body")
        return None


def _requires_key(path: str) -> bool:
    return path.startswith("/v1/") and path not in UNAUTHENTICATED_PATHS


def _format_size_error(max_bytes: int) -> str:
    return f"The `body` exceeds the limit of {max_bytes >> 20:,} MiB. Split it into several requests."


def _limit_body_size(receive: Receive, max_bytes: int) -> Receive:
    """Wrap `receive` to enforce `max_bytes` on a chunked body, which has no `Content-Length`."""
    byte_count = 0

    async def receive_with_limit() -> Message:
        nonlocal byte_count
        message = await receive()
        byte_count += len(message.get("body", b""))
        if byte_count > max_bytes:
            raise HTTPException(413, _format_size_error(max_bytes))
        return message

    return receive_with_limit
