"""Conversion between geometry columns and latitudes and longitudes."""

from typing import Any

import numpy as np
import polars as pl

from sojourn.io.column_matching import find_known_columns, normalise_header
from sojourn.io.options import ReadConfig

_GEOMETRY_COLUMN_NAMES = ("geometry", "geom", "wkt", "wkb", "thegeom", "center")
_WKT_POINT_PATTERN = r"(?i)POINT\s*Z?\s*\(\s*(?P<lon>[^\s)]+)\s+(?P<lat>[^\s)]+)"
_WKB_POINT_DTYPE = np.dtype([("order", "u1"), ("type", "<u4"), ("lon", "<f8"), ("lat", "<f8")])
WGS84_EPSG_CODE = 4326


def add_coordinate_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Add `lat` and `lon` from WKB or WKT, unless they exist. Other shapes use their `bbox` centre."""
    name = next((name for name in frame.columns if normalise_header(name) in _GEOMETRY_COLUMN_NAMES), None)
    if name is None or {"lat", "lon"} & find_known_columns(frame.columns, ReadConfig()):
        return frame
    column = frame[name].ext.storage() if isinstance(frame[name].dtype, pl.Extension) else frame[name]
    if column.dtype == pl.String:
        return frame.with_columns(column.str.extract_groups(_WKT_POINT_PATTERN).struct.unnest())
    if column.dtype != pl.Binary:
        return frame
    point_bytes = b"".join(
        (shape or b"")[: _WKB_POINT_DTYPE.itemsize].ljust(_WKB_POINT_DTYPE.itemsize, b"\0")
        for shape in column
    )
    points = np.frombuffer(point_bytes, _WKB_POINT_DTYPE)
    is_point = (points["order"] == 1) & (points["type"] % 1000 == 1)
    coordinate_columns = []
    for axis, letter in (("lat", "y"), ("lon", "x")):
        degrees = pl.Series(axis, np.where(is_point, points[axis], np.nan), nan_to_null=True)
        if isinstance(frame.schema.get("bbox"), pl.Struct):
            degrees = degrees.fill_null(
                (frame["bbox"].struct[f"{letter}min"] + frame["bbox"].struct[f"{letter}max"]) / 2
            )
        coordinate_columns.append(degrees)
    return frame.with_columns(coordinate_columns)


def convert_geopandas_geometry(frame: Any) -> Any:
    """Replace the geometry of a GeoPandas, trackintel or MovingPandas frame with WGS84 coordinates."""
    shapes: Any = getattr(frame, "geometry", None)
    if not hasattr(shapes, "crs"):
        return frame
    points = shapes.representative_point()
    points = points if points.crs is None else points.to_crs(WGS84_EPSG_CODE)
    attributes = frame.drop(columns=shapes.name)
    if {"lat", "lon"} & find_known_columns(list(map(str, attributes.columns)), ReadConfig()):
        return attributes
    return attributes.assign(lat=points.y.to_numpy(), lon=points.x.to_numpy())


def to_wkb(lat: pl.Series, lon: pl.Series) -> pl.Series:
    points = np.ones(len(lat), _WKB_POINT_DTYPE)
    points["lat"], points["lon"] = lat.to_numpy(), lon.to_numpy()
    shapes = pl.Series("geometry", points.view(f"V{_WKB_POINT_DTYPE.itemsize}").tolist(), pl.Binary)
    return pl.select(pl.when(lat.is_not_null()).then(shapes)).to_series().alias("geometry")
