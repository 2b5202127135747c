"""The places that have a position in the catalogue. Other users' visits never affect a match."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sojourn.index.index_arrays import NO_CATEGORY
from sojourn.index.place_table import PlaceTable
from sojourn.index.vocabulary import NO_INDEX, Vocabulary
from sojourn.mobility.matching import CandidatePlace
from sojourn.mobility.trajectory import StayArray
from sojourn.storage import dirty_markers

CATALOGUE_ENTRY_DTYPE = np.dtype(
    [("lat", "f8"), ("lon", "f8"), ("category", "i4"), ("private", "?"), ("located", "?")]
)


class Catalogue:
    def __init__(self, ids: Vocabulary, categories: list[str], entries: NDArray[Any]) -> None:
        self.ids, self.categories, self.entries = ids, categories, entries
        place_indices = np.flatnonzero(entries["located"])
        cells = dirty_markers.STAY_GRID.compute_cells(
            entries["lat"][place_indices], entries["lon"][place_indices]
        )
        order = np.argsort(cells)
        self._cell_places, self._cells = place_indices[order], cells[order]

    @classmethod
    def from_places(cls, places: PlaceTable) -> Self:
        """Copy the attributes of `places`. The id lists are shared, which is safe as they are append-only."""
        records, sources = places.records[: len(places.ids)], places.attribute_sources[: len(places.ids)]
        entries = np.empty(len(records), CATALOGUE_ENTRY_DTYPE)
        for name in ("lat", "lon", "private"):
            entries[name] = records[name]
        entries["category"] = np.where(sources["category"], records["category"], NO_CATEGORY)
        entries["located"] = sources["position"]
        return cls(places.ids, places.categories.ids, entries)

    def get_position(self, place: str) -> tuple[float, float] | None:
        index = self.ids.get_index(place)
        if index == NO_INDEX or index >= len(self.entries):
            return None
        lat, lon, *_, located = self.entries[index].item()
        return (lat, lon) if located else None

    def find_candidate_places(
        self, stays: StayArray, visited_places: Collection[str | None]
    ) -> dict[str, CandidatePlace]:
        """Find the places near `stays`. A private place is included only if it is in `visited_places`."""
        cells = dirty_markers.STAY_GRID.compute_neighbour_cells(stays["lat"], stays["lon"])
        spans = zip(
            np.searchsorted(self._cells, cells), np.searchsorted(self._cells, cells, "right"), strict=True
        )
        place_indices = [index for start, stop in spans for index in self._cell_places[start:stop].tolist()]
        ids = [self.ids.ids[index] for index in place_indices]
        return {
            place: CandidatePlace(place, lat, lon, self.categories[category] or None)
            for place, (lat, lon, category, private, _) in zip(
                ids, self.entries[place_indices].tolist(), strict=True
            )
            if not private or place in visited_places
        }
