"""The options of a next-category query."""

from typing import Annotated

from sojourn.core.options import Option
from sojourn.recommenders.next_place.options import NextVisitOptions


class ServiceOptions(NextVisitOptions, total=False):
    """The options of a next-category query."""

    k: Annotated[
        int,
        Option("The number of categories.", default=3, minimum=1, is_result_count=True, flags=("-k", "--k")),
    ]
    places: Annotated[int, Option("The number of places per category.", default=3, minimum=1, maximum=100)]
    skip_home_and_work: Annotated[bool, Option("Exclude homes, offices and private places.", default=False)]
