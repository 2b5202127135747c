"""The attributes of each place, resolved from rows that may conflict.

The latest catalogue row that has a value for an attribute sets it. A majority vote of users sets the rest.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sojourn.core import geo, local_time
from sojourn.core.categories import is_public_category, is_residential_category
from sojourn.core.tables import PRIVATE_PLACE_PREFIXES
from sojourn.index.index_arrays import PLACE_DTYPE
from sojourn.index.place_attributes import PlaceAttributes, count_users, select_majority
from sojourn.index.place_grid import PLACE_GRID
from sojourn.index.ragged_array import ensure_capacity
from sojourn.index.visibility import MIN_PUBLIC_VISITORS, MIN_PUBLIC_VISITORS_UNCLASSIFIED
from sojourn.index.vocabulary import NO_INDEX, Vocabulary, compute_id_hashes

WORKSPACE_ZONE_INDEX = 0
# The flags mark the attributes that the catalogue sets. `user_count` counts the users with an attribute
# record, and `private_user_count` the users with a private record.
ATTRIBUTE_SOURCES_DTYPE = np.dtype(
    [
        *(("position", "?"), ("name", "?"), ("category", "?"), ("private", "?")),
        *(("user_count", "i4"), ("private_user_count", "i4")),
    ]
)
_OUTPUT_FIELDS = ["category", "located", "lat", "lon"]


class CatalogueColumns(NamedTuple):
    """Catalogue rows, oldest first. None leaves an attribute unchanged."""

    place: Sequence[str]
    lat: Sequence[float | None]
    lon: Sequence[float | None]
    name: Sequence[str | None]
    category: Sequence[str | None]
    private: Sequence[bool | None]
    closed: Sequence[bool | None]


@dataclass
class PlaceTable:
    """Index 0 of `categories` means no category, and index 0 of `zones` means the workspace's time zone."""

    workspace_zone: str = "UTC"
    ids: Vocabulary = field(default_factory=Vocabulary)
    names: list[str | None] = field(default_factory=list)
    categories: Vocabulary = field(default_factory=lambda: Vocabulary([""]))
    zones: Vocabulary = field(default_factory=lambda: Vocabulary([""]))
    records: NDArray[Any] = field(default_factory=lambda: np.zeros(0, PLACE_DTYPE))
    attribute_sources: NDArray[Any] = field(default_factory=lambda: np.zeros(0, ATTRIBUTE_SOURCES_DTYPE))
    attributes: PlaceAttributes = field(default_factory=PlaceAttributes)
    cells: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    cell_places: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))
    dirty_places: set[int] = field(default_factory=set)  # Their category or zone may have changed.

    def get_or_add_indices(self, ids: Sequence[str]) -> NDArray[np.int32]:
        """Return the index of each id. Unknown ids are added without attributes."""
        old_count = len(self.ids)
        place_indices = self.ids.get_or_add_indices(ids)
        size = len(self.ids)
        if size > old_count:
            self.records, self.attribute_sources = (
                ensure_capacity(self.records, size),
                ensure_capacity(self.attribute_sources, size),
            )
            self.records["id_hash"][old_count:size] = compute_id_hashes(self.ids.ids[old_count:])
            self.records["private"][old_count:size] = [
                place.startswith(PRIVATE_PLACE_PREFIXES) for place in self.ids.ids[old_count:]
            ]
            self.names.extend([None] * (size - old_count))
        return place_indices

    def apply_catalogue(self, columns: CatalogueColumns) -> NDArray[np.int32]:
        """Apply catalogue rows, and return their sorted places. Pass those to `resolve_attributes` next."""
        place_indices = self.get_or_add_indices(columns.place)

        def select_latest_values(attribute: str, values: Iterable[Any]) -> dict[int, Any]:
            latest_values = {
                index: value
                for index, value in zip(place_indices.tolist(), values, strict=True)
                if value is not None
            }
            if attribute != "closed":
                self.attribute_sources[attribute][list(latest_values)] = True
            return latest_values

        self.records["listed"][place_indices] = True
        positions = (
            None if lat is None else (lat, lon) for lat, lon in zip(columns.lat, columns.lon, strict=True)
        )
        self._set_positions(select_latest_values("position", positions))
        self._set_names(select_latest_values("name", columns.name))
        self._set_categories(select_latest_values("category", columns.category))
        for flag in ("private", "closed"):
            latest_values = select_latest_values(flag, getattr(columns, flag))
            self.records[flag][list(latest_values)] = list(latest_values.values())
        return np.unique(place_indices)

    def resolve_attributes(self, place_indices: NDArray[np.int32], visitor_counts: NDArray[np.int32]) -> None:
        """Resolve the attributes that the catalogue does not set, for the sorted `place_indices`."""
        if not len(place_indices):
            return
        records, texts = self.attributes.get_records(place_indices), self.attributes.texts.ids
        self.attribute_sources["user_count"][place_indices] = count_users(records, place_indices)
        self.attribute_sources["private_user_count"][place_indices] = count_users(
            records[records["private"]], place_indices
        )
        public_texts = [text for text in np.unique(records["category"]) if is_public_category(texts[text])]
        venue_votes = records[np.isin(records["category"], public_texts) & ~records["private"]]
        self.records["public_category"][place_indices] = (
            count_users(venue_votes, place_indices) >= MIN_PUBLIC_VISITORS
        )
        self.records["private"][place_indices] = self.compute_privacy(place_indices, visitor_counts)
        # The attributes of a private visit must not appear on a place that other users can see.
        records = records[~records["private"] | self.records["private"][records["place"]]]

        def run_vote(attribute: str) -> tuple[dict[int, Any], NDArray[Any]]:
            is_in_catalogue = self.attribute_sources[attribute]
            winners = select_majority(records[~is_in_catalogue[records["place"]]], attribute)
            return dict.fromkeys(place_indices[~is_in_catalogue[place_indices]].tolist()), winners

        null_values, winners = run_vote("position")
        self._set_positions(
            null_values | {index: (lat, lon) for index, lat, lon in winners[["place", "lat", "lon"]].tolist()}
        )
        for attribute, set_values in (("name", self._set_names), ("category", self._set_categories)):
            null_values, winners = run_vote(attribute)
            set_values(
                null_values
                | {index: texts[text_index] for index, text_index in winners[["place", attribute]].tolist()}
            )

    def compute_privacy(
        self, place_indices: NDArray[np.int32], visitor_counts: NDArray[np.int32]
    ) -> NDArray[np.bool_]:
        """Return whether each place is private.

        Private visits count only where the catalogue sets no name, category or `private` flag. There they
        make a place private if at least half of its users made one, or if the other users are too few to make
        a place outside the catalogue public.
        """
        sources = self.attribute_sources[place_indices]
        private_count = sources["private_user_count"]
        other_count = np.maximum(sources["user_count"], visitor_counts) - private_count
        records = self.records[place_indices]
        is_unconfirmed = ~(records["listed"] | records["public_category"])
        is_unconfirmed &= other_count < MIN_PUBLIC_VISITORS_UNCLASSIFIED
        is_voted_private = (private_count > 0) & ((private_count >= other_count) | is_unconfirmed)
        is_voted_private &= ~(sources["name"] | sources["category"] | sources["private"])
        is_personal = [
            self.ids.ids[index].startswith(PRIVATE_PLACE_PREFIXES) for index in place_indices.tolist()
        ]
        return np.any([self.is_private_in_catalogue(place_indices), is_voted_private, is_personal], axis=0)

    def is_private_in_catalogue(self, place_indices: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Return the catalogue's `private` flag or, without one, whether its category is residential."""
        records, sources = self.records[place_indices], self.attribute_sources[place_indices]
        categories, inverse = np.unique(records["category"], return_inverse=True)
        is_residential = np.array(
            [is_residential_category(self.categories.ids[index]) for index in categories], bool
        )
        return np.where(sources["private"], records["private"], sources["category"] & is_residential[inverse])

    def truncate_places(self, size: int) -> None:
        """Remove the places with indices from `size` on."""
        if size < len(self.ids):
            self._remove_from_grid(np.arange(size, len(self.ids), dtype=np.int32))
            self.records[size : len(self.ids)] = self.attribute_sources[size : len(self.ids)] = 0
            self.attributes.records_by_place.spans["length"][size:] = 0
            self.ids.truncate_ids(size)
            del self.names[size:]
            self.dirty_places = {index for index in self.dirty_places if index < size}

    def get_category(self, place_index: int) -> str | None:
        return self.categories.ids[self.records["category"][place_index]] or None

    def to_columns(self, place_indices: NDArray[np.int32]) -> list[pl.Series]:
        """Return the output columns `place`, `name`, `category`, `lat` and `lon`."""
        records, indices = self.records.take(place_indices), place_indices.tolist()
        ids, names, categories = self.ids.ids, self.names, self.categories.ids
        position_columns = [pl.Series(name, np.ascontiguousarray(records[name])) for name in ("lat", "lon")]
        if not records["located"].all():
            position_columns = [
                column.set(pl.Series(~records["located"]), None) for column in position_columns
            ]
        return [
            pl.Series("place", [ids[index] for index in indices], pl.String),
            pl.Series("name", [names[index] for index in indices], pl.String),
            pl.Series(
                "category", [categories[index] or None for index in records["category"].tolist()], pl.String
            ),
            *position_columns,
        ]

    def to_dicts(self, place_indices: NDArray[np.int32]) -> list[dict[str, Any]]:
        """Return the values of `to_columns` as dictionaries, which is faster for a few places."""
        ids, names, categories = self.ids.ids, self.names, self.categories.ids
        return [
            {
                "place": ids[index],
                "name": names[index],
                "category": categories[category] or None,
                "lat": lat if located else None,
                "lon": lon if located else None,
            }
            for index, (category, located, lat, lon) in zip(
                place_indices.tolist(), self.records.take(place_indices)[_OUTPUT_FIELDS].tolist(), strict=True
            )
        ]

    def get_zone_name(self, zone_index: int) -> str:
        return self.zones.ids[zone_index] or self.workspace_zone

    def get_zone_names(self, ids: Sequence[str]) -> list[str]:
        """Return the time zone of each place. All `ids` must be known."""
        return [self.get_zone_name(zone) for zone in self.records["zone"][self.ids.get_indices(ids)].tolist()]

    def compute_week_minutes(
        self, place_indices: NDArray[np.int32], times: NDArray[np.int64]
    ) -> NDArray[np.int32]:
        """Compute each time's local minute of the week at its place. `NO_INDEX` uses the workspace's zone."""
        zones = np.where(place_indices == NO_INDEX, WORKSPACE_ZONE_INDEX, self.records["zone"][place_indices])
        minutes = np.empty(len(place_indices), np.int32)
        for zone in np.unique(zones).tolist():
            is_in_zone = zones == zone
            minutes[is_in_zone] = local_time.compute_week_minutes(times[is_in_zone], self.get_zone_name(zone))
        return minutes

    def _set_names(self, names: dict[int, str | None]) -> None:
        for index, name in names.items():
            self.names[index] = name

    def _set_categories(self, categories: dict[int, str | None]) -> None:
        place_indices = np.array(list(categories), np.int32)
        names = [name or "" for name in categories.values()]
        category_indices = self.categories.get_or_add_indices(names)
        self.dirty_places.update(
            place_indices[self.records["category"][place_indices] != category_indices].tolist()
        )
        self.records["category"][place_indices] = category_indices

    def _set_positions(self, positions: dict[int, tuple[float, float] | None]) -> None:
        place_indices = np.array(list(positions), np.int32)
        lat, lon = (
            np.array([position or (np.nan, np.nan) for position in positions.values()]).reshape(-1, 2).T
        )
        records, has_position = self.records[place_indices], ~np.isnan(lat)
        is_moved = has_position & ((records["lat"] != lat) | (records["lon"] != lon) | ~records["located"])
        if is_moved.any():
            self._move_places(place_indices[is_moved], lat[is_moved], lon[is_moved])
        unlocated_places = place_indices[records["located"] & ~has_position]
        self.dirty_places.update(unlocated_places.tolist())
        self._remove_from_grid(unlocated_places)
        for name in (*dict(geo.POSITION_FIELDS), "zone"):
            self.records[name][unlocated_places] = 0

    def _move_places(
        self, place_indices: NDArray[np.int32], lat: NDArray[np.float64], lon: NDArray[np.float64]
    ) -> None:
        self._remove_from_grid(place_indices[self.records["located"][place_indices]])
        geo.set_positions(self.records, place_indices, lat, lon)
        zones = list(map(local_time.find_timezone_name, lat.tolist(), lon.tolist(), strict=False))
        zone_indices = self.zones.get_or_add_indices(zones)
        self.dirty_places.update(place_indices[self.records["zone"][place_indices] != zone_indices].tolist())
        self.records["zone"][place_indices] = zone_indices
        cells = PLACE_GRID.compute_cells(lat, lon)
        order = np.argsort(cells)
        insert_positions = np.searchsorted(self.cells, cells[order])
        self.cells = np.insert(self.cells, insert_positions, cells[order])
        self.cell_places = np.insert(self.cell_places, insert_positions, place_indices[order])

    def _remove_from_grid(self, place_indices: NDArray[np.int32]) -> None:
        if len(place_indices):
            keep_mask = ~np.isin(self.cell_places, place_indices)
            self.cells, self.cell_places = self.cells[keep_mask], self.cell_places[keep_mask]
