"""The options of a next-place query."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, TypedDict

from sojourn.core.options import Option


class NextVisitOptions(TypedDict, total=False):
    """The time and position, which next-place and next-category queries share."""

    at: Annotated[
        datetime | str | None,
        Option("The time of the next visit. A time without a zone is local.", metavar="TIME"),
    ]
    now: Annotated[
        datetime | str | None,
        Option(
            "A time by which the next visit has not happened. The value 'now' is the current time, "
            "and 'auto' is the current time only if the workspace is live.",
            metavar="TIME",
        ),
    ]
    near: Annotated[
        tuple[float, float] | str | None,
        Option("The user's position, as latitude and longitude.", metavar="LAT,LON"),
    ]
    radius_m: Annotated[
        float | None,
        Option(
            "The maximum distance in metres from `near`, or else from the user's last place.",
            exclusive_minimum=0,
            flags=("--radius", "--radius-m"),
            metavar="METRES",
        ),
    ]


class NextOptions(NextVisitOptions, total=False):
    """The options of a next-place query."""

    k: Annotated[
        int,
        Option("The number of places.", default=10, minimum=1, is_result_count=True, flags=("-k", "--k")),
    ]
    category: Annotated[
        str | Sequence[str] | None,
        Option("Recommend only places of these categories, ignoring case.", metavar="CATEGORY"),
    ]
    new_only: Annotated[bool, Option("Recommend only places that the user has not visited.", default=False)]
