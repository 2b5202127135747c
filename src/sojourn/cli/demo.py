import shlex
from typing import Annotated

import typer

import sojourn
from sojourn.cli import options
from sojourn.cli.output import print_frame, print_message

PHONE_USER_COUNT = 6

# The day after the simulation ends is a Monday.
_EXAMPLE_QUERIES = {
    "User 1, on Monday at 08:15": {"user": "1", "at": "2025-03-31 08:15"},
    "User 1, on Monday at 13:30": {"user": "1", "at": "2025-03-31 13:30"},
    "A bar that is new to user 1": {"user": "1", "category": "Bar", "new_only": True},
    "User phone-1, known from GPS alone, at 09:00": {"user": "phone-1", "at": "2025-03-31 09:00"},
    "An unknown user in the centre, at 19:00": {"near": (39.47, -0.40), "now": "2025-03-31 19:00"},
}


def run_demo(
    location: options.WorkspaceOption = "demo-city",
    serve: Annotated[bool, typer.Option("--serve/--no-serve", help="Serve the map page afterwards.")] = True,
    port: options.PortOption = 8000,
) -> None:
    """Simulate a city, train models, print example recommendations and serve the map, all offline."""
    city = sojourn.simulate_city(phones=PHONE_USER_COUNT)
    with sojourn.open(location) as workspace:
        info = workspace.info()
        is_demo_data = (
            info["fixes"] == len(city.fixes)
            and info["users"] == city.visits["user"].n_unique() + PHONE_USER_COUNT
        )
        if not is_demo_data and (info["visits"] or info["places"] or info["fixes"]):
            raise sojourn.InputError(
                f"'{workspace.name}' contains other data. Pass a new directory for the demo with -w."
            )
        print_message(workspace.add(city))
        if not workspace.models():
            workspace.train()
        visits = (
            workspace.visits("phone-1").tail(5).select("time", "duration", "name", "source", "confidence")
        )
        print_frame(visits, "The last visits derived from user phone-1's fixes (simulated)")
        for title, query in _EXAMPLE_QUERIES.items():
            places = workspace.next_places(**query, k=3)  # type: ignore[arg-type]
            print_frame(places.select("name", "category", "probability", "reason"), f"{title} (simulated)")
    quoted_name = shlex.quote(workspace.name)
    print_message(
        f'\nNow try: sojourn next 2 -w {quoted_name} --at "2025-04-05 12:00"\n'
        f"         sojourn evaluate next -w {quoted_name}"
    )
    if serve:
        from sojourn.server.launcher import run_server
        from sojourn.server.settings import ServerSettings

        print_message("\nServing the simulated city. Ctrl+C stops it.")
        run_server(ServerSettings(location=location), "127.0.0.1", port, 1, print_message, new_key=True)
