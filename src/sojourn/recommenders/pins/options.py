"""The options of a pin query."""

from typing import Annotated, TypedDict

from sojourn.core.options import Option


class PinOptions(TypedDict, total=False):
    """The options of a pin query."""

    limit: Annotated[
        int | None,
        Option("The maximum number of pins per user.", default=20, minimum=1, is_result_count=True),
    ]
    bbox: Annotated[
        tuple[float, float, float, float] | str | None,
        Option(
            "Return only pins in this bounding box: west, south, east, north, such as -74.1,40.6,-73.9,40.9.",
            metavar="W,S,E,N",
        ),
    ]
    zoom: Annotated[
        float | None,
        Option("Omit pins that overlap a higher-ranked pin at this zoom level.", minimum=0, maximum=24),
    ]
    damped: Annotated[bool, Option("Keep the pins stable from day to day.", default=True)]
