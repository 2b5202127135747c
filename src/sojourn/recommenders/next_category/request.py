"""A validated next-category query."""

from typing import Any, Unpack

from sojourn.core.options import get_option_fields, resolve_options
from sojourn.recommenders.next_category.options import ServiceOptions
from sojourn.recommenders.next_place.options import NextOptions
from sojourn.recommenders.next_place.request import NextPlaceRequest


class NextCategoryRequest(NextPlaceRequest):
    def __init__(self, **options: Unpack[ServiceOptions]) -> None:
        options = resolve_options(ServiceOptions, options)
        shared_options: dict[str, Any] = {
            name: value for name, value in options.items() if name in get_option_fields(NextOptions)
        }
        super().__init__(**shared_options)
        self.places, self.skip_home_and_work = options["places"], options["skip_home_and_work"]
