"""The settings that `sojourn serve` passes to each worker process."""

import os
import re
from typing import Self

from pydantic import BaseModel

from sojourn.core.errors import InputError

SETTINGS_VARIABLE = "SOJOURN_SERVER_SETTINGS"
METRICS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_ORIGIN_PATTERN = re.compile(r"https?://[\w.\-\[\]:]+")


class ServerSettings(BaseModel):
    location: str
    tiles: str | None = None  # A raster tile URL template, with {z}, {x} and {y}.
    attribution: str | None = None
    origins: list[str] = []  # Allowed CORS origins.
    rate: float = 5000  # Requests per second, per key and worker.
    user_rate: float = 20  # The same limit for user keys.

    @classmethod
    def from_environment(cls) -> Self:
        return cls.model_validate_json(os.environ[SETTINGS_VARIABLE])

    @property
    def tile_origin(self) -> str:
        match = _ORIGIN_PATTERN.match(self.tiles or "")
        return match[0] if match else ""

    def validate_urls(self) -> None:
        if self.tiles and not (
            self.tiles.startswith(f"{self.tile_origin}/") and self.tile_origin and "{z}" in self.tiles
        ):
            example = "https://tiles.example.org/{z}/{x}/{y}.png"
            raise InputError(f"`tiles` must be a URL such as {example}, not '{self.tiles}'.", field="tiles")
        for origin in self.origins:
            if not _ORIGIN_PATTERN.fullmatch(origin):
                raise InputError(
                    f"Each of `origins` must have the form https://app.example.org, not '{origin}'.",
                    field="origins",
                )
