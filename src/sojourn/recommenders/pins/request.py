"""A validated pin query."""

from typing import Unpack

from sojourn.core.options import resolve_options
from sojourn.recommenders.pins.options import PinOptions
from sojourn.recommenders.pins.viewport import BoundingBox


class PinRequest:
    def __init__(self, pinned_only: bool = True, **options: Unpack[PinOptions]) -> None:
        options = resolve_options(PinOptions, options)
        self.pinned_only = pinned_only
        self.limit, self.zoom, self.damped = options["limit"], options["zoom"], options["damped"]
        self.bounding_box = None if options["bbox"] is None else BoundingBox.parse_bbox(options["bbox"])
