"""Binds the socket, prints the URLs, and starts the worker processes."""

import os
import socket
import tempfile
from collections.abc import Callable

import uvicorn
from uvicorn.supervisors import Multiprocess

import sojourn
from sojourn.core.api_keys import OPERATOR_SCOPE
from sojourn.core.errors import NoWorkspaceError
from sojourn.server.key_command import build_key_command
from sojourn.server.settings import METRICS_DIRECTORY_VARIABLE, SETTINGS_VARIABLE, ServerSettings

SHUTDOWN_TIMEOUT_S = 10


def run_server(
    settings: ServerSettings,
    host: str,
    port: int,
    worker_count: int,
    print_message: Callable[[str], None],
    *,
    new_key: bool = False,
) -> None:
    """Serve the workspace until the process is interrupted, and create the workspace if necessary.

    Args:
        settings: Settings for every worker process.
        host: The address to listen on.
        port: The port to listen on, or 0 for any free port.
        worker_count: Number of worker processes.
        print_message: Receives the start-up messages.
        new_key: Whether to create and print an operator key even if one exists.
    """
    settings.validate_urls()
    with (
        _bind_socket(host, port) as listener,
        _open_or_create_workspace(settings.location, print_message) as workspace,
    ):
        has_operator_key = any(key.scope == OPERATOR_SCOPE for key in workspace.keys.all())
        key = (
            None
            if has_operator_key and not new_key
            else workspace.keys.make(OPERATOR_SCOPE, name="created by the server")
        )
        workspace.close()
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        # Browsers do not send the URL fragment, so the key appears in no log.
        print_message(f"The map: {url}{f'#key={key}' if key else ''}\nThe API: {url}v1/docs")
        print_message(
            f"Operator key (shown only once): {key}"
            if key
            else f"To create another key: {build_key_command(settings.location)}"
        )
        _run_workers(settings, listener, worker_count)


def _open_or_create_workspace(location: str, print_message: Callable[[str], None]) -> sojourn.Workspace:
    try:
        return sojourn.open(location, create=False)
    except NoWorkspaceError:
        workspace = sojourn.open(location)
        print_message(
            f"Created an empty workspace at '{workspace.name}'. Drop a file on the map page to import it."
        )
        return workspace


def _bind_socket(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise sojourn.InputError(
            f"Cannot listen on {host}:{port}: {cause}. Use another `port` or `host`.", field="port"
        ) from None


def _run_workers(settings: ServerSettings, listener: socket.socket, worker_count: int) -> None:
    os.environ[SETTINGS_VARIABLE] = settings.model_dump_json()
    # No access log: URLs contain user ids and positions.
    config = uvicorn.Config(
        "sojourn.server.app:create_app",
        factory=True,
        workers=worker_count,
        access_log=False,
        log_level="warning",
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
    )
    if worker_count == 1:
        uvicorn.Server(config).run([listener])
        return
    with tempfile.TemporaryDirectory() as metrics_directory:
        os.environ[METRICS_DIRECTORY_VARIABLE] = metrics_directory
        Multiprocess(config, sockets=[listener]).run()
