"""The shell command that creates an operator key, for messages to clients without a valid key."""

import os
import re
import shlex
from pathlib import Path

from starlette.datastructures import Headers
from starlette.types import Scope

GENERIC_KEY_COMMAND = "sojourn keys -w WORKSPACE --new operator"

_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")


def build_key_command(location: str) -> str:
    """Build the command for `location`. A database URL can contain a password, so it gets a placeholder."""
    if "://" in location:
        return GENERIC_KEY_COMMAND
    path = Path(os.path.expanduser(location)).absolute()  # noqa: PTH111 (Path raises on an unknown user)
    return GENERIC_KEY_COMMAND.replace("WORKSPACE", shlex.quote(str(path)))


def build_key_command_for_caller(location: str, scope: Scope) -> str:
    """Build the command, with `location` only for a loopback client without proxy or `Origin` headers."""
    headers, (server_host, _) = Headers(scope=scope), scope["server"]
    is_local = (
        (server_host == "::1" or server_host.startswith("127."))
        and _LOOPBACK_HOST.fullmatch(headers.get("host", ""))
        and not any(name in headers for name in (*_PROXY_HEADERS, "origin"))
    )
    return build_key_command(location) if is_local else GENERIC_KEY_COMMAND
