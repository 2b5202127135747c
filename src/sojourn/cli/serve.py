from typing import Annotated

import typer

from sojourn.cli import options
from sojourn.cli.output import print_message


def run_serve_command(
    location: options.WorkspaceOption,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Use an HTTPS proxy unless it is loopback.")
    ] = "127.0.0.1",
    port: options.PortOption = 8000,
    workers: Annotated[
        int, typer.Option(min=1, max=64, help="The number of processes, each with its own visit index.")
    ] = 1,
    tiles: Annotated[
        str | None, typer.Option(metavar="URL", help="The URL of raster tiles, with {z}, {x} and {y}.")
    ] = None,
    attribution: Annotated[str | None, typer.Option(help="The attribution text of the tiles.")] = None,
    origins: Annotated[
        list[str] | None, typer.Option("--allow-origin", help="An origin whose pages may call the API.")
    ] = None,
    rate: Annotated[
        float, typer.Option(min=0.001, help="The maximum requests per second, per key and worker.")
    ] = 5000,
    user_rate: Annotated[
        float, typer.Option(min=0.001, help="The same limit for keys with the scope user.")
    ] = 20,
) -> None:
    """Serve the API and the map page. A workspace that does not exist is created."""
    from sojourn.server.launcher import run_server
    from sojourn.server.settings import ServerSettings

    settings = ServerSettings(
        location=location,
        tiles=tiles,
        attribution=attribution,
        origins=origins or [],
        rate=rate,
        user_rate=user_rate,
    )
    run_server(settings, host, port, workers, print_message)
