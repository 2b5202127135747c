"""Shared test data and helpers."""

import os
import struct
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from sqlalchemy import text

import sojourn
from sojourn.storage.database import create_backend
from sojourn.storage.schema import metadata

NEXT_PLACE_MODELS = ["ranker", "frequent", "markov", "popular", "sstp", "blend"]
FAST_TRAINING_SETTINGS = {
    name: {"dimension": 8, "length": 20, "epochs": 2, "learning_rate": 0.02}
    for name in NEXT_PLACE_MODELS[-2:]
}
MONDAY = datetime(2025, 3, 31, tzinfo=UTC)  # The day after the simulated city's last.
CENTRE = (39.47, -0.40)
REAL_DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"

requires_real_data = pytest.mark.skipif(
    not REAL_DATA_DIRECTORY.is_dir(), reason=f"there is no real data in {REAL_DATA_DIRECTORY}"
)


def build_visits(user, places, start=MONDAY, every=timedelta(hours=5), **columns):
    rows = [{"user": user, "place": place, "time": start + every * step} for step, place in enumerate(places)]
    return pl.DataFrame(rows).with_columns(**{name: pl.lit(value) for name, value in columns.items()})


def build_large_visit_table(row_count=35_000):
    step = pl.int_range(row_count)
    time = pl.lit(MONDAY) - pl.duration(minutes=step)
    return pl.select(
        user="u" + (step % 50).cast(pl.String), place="p" + (step % 70).cast(pl.String), time=time
    )


def run_on_progress_step(step, action):
    """Install a progress display that calls `action` whenever the step with the label `step` advances."""

    @contextmanager
    def display_progress(label, total):
        yield lambda amount: action() if label == step else None

    return sojourn.show_progress(display_progress)


def execute_sql(location, statement, **parameters):
    """Execute `statement` on a separate connection, bypassing `Workspace`."""
    engine = create_backend(location, create=False).engine
    with engine.connect() as connection:
        result = connection.execute(text(statement), parameters)
        rows = [tuple(row) for row in result] if result.returns_rows else None
    engine.dispose()
    return rows


def read_stored_bytes(location):
    """Return the raw bytes of a workspace directory's files, or of every value in a PostgreSQL workspace."""
    if isinstance(location, Path):
        return b"".join(path.read_bytes() for path in sorted(location.iterdir()))
    values = (
        value for table in metadata.tables for row in execute_sql(location, f"TABLE {table}") for value in row
    )
    encoders_by_type = {bytes: bytes, float: struct.Struct(">d").pack}
    return b"".join(
        encoders_by_type.get(type(value), lambda scalar: str(scalar).encode())(value) for value in values
    )


def get_recommended_places(workspace, user, **options):
    return workspace.next_places(user, **{"k": 10_000} | options)["place"].to_list()


def run_sojourn(*arguments, status=0, cwd=None, **environment):
    command = [sys.executable, "-m", "sojourn", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | environment)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result
