"""A format 1 workspace migrates without data loss.

Running this file as a script generated the simulated workspace in `format_1/`. That format is released, so
the files must not be regenerated.
"""

import json
import lzma
import tempfile
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import sojourn
from sojourn.io.writing import to_json_records

FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")
TABLES = ("visits", "fixes", "places", "friends", "corrections", "stays", "feedback", "hidden_pins")
QUERY_METHODS_BY_TASK = {"next": "next_places", "services": "next_services", "pins": "pins"}


def summarise_workspace(workspace, temporary_directory):
    """Return each table's row count and sample rows, and each model's top recommendations."""
    summary = {
        "keys": [key.scope for key in workspace.keys.all()],
        "retention": str(workspace.retention.age()),
    }
    for table in TABLES:
        row_count = workspace.export(table, temporary_directory / "table.parquet")
        sample_rows = pl.read_parquet(temporary_directory / "table.parquet").gather_every(row_count // 3 + 1)
        summary[table] = {"rows": row_count} | {
            f"row {index}": row for index, row in enumerate(to_json_records(sample_rows))
        }
    for model in workspace.models():
        workspace.activate(model.version)
        recommendations = getattr(workspace, QUERY_METHODS_BY_TASK[model.task])("1")
        summary[f"{model.task} {model.model}"] = dict(
            recommendations.select("category" if model.task == "services" else "place", "probability").rows()[
                :2
            ]
        )
    return json.loads(json.dumps(summary, default=str))


def matches_expected(expected, actual):
    """Compare recursively. Later versions may add columns, and rounding depends on the processor."""
    if isinstance(expected, dict):
        return all(
            name in actual and matches_expected(value, actual[name]) for name, value in expected.items()
        )
    return actual == (pytest.approx(expected, abs=1e-3) if isinstance(expected, float) else expected)


def test_a_format_1_workspace_keeps_its_contents_and_accepts_writes(tmp_path):
    (tmp_path / "sojourn.db").write_bytes(lzma.decompress((FIXTURE_DIRECTORY / "sojourn.db.xz").read_bytes()))
    with sojourn.open(tmp_path, create=False) as workspace:
        actual = summarise_workspace(workspace, tmp_path)
        for name, expected in json.loads((FIXTURE_DIRECTORY / "contents.json").read_text()).items():
            assert matches_expected(expected, actual[name]), (name, actual[name])
        visit = {"place": ["venue-1"], "time": ["2025-01-20T12:00Z"]}
        assert [workspace.add_visits(visit | {"user": [user]}).visits for user in ("2", "ana")] == [0, 1]


def generate_fixture():
    with tempfile.TemporaryDirectory() as temporary_directory:
        with sojourn.open(temporary_directory) as workspace:
            workspace.add(sojourn.simulate_city(people=8, venues=40, days=84))
            fixes = sojourn.simulate_city(people=1, venues=40, days=2, phones=1).fixes
            workspace.add_fixes(fixes.gather_every(3))
            workspace.delete_visit(workspace.visits("phone-1")["visit"][0])
            workspace.train()
            workspace.train("next", model="sstp", dimension=8, length=10, epochs=1)
            workspace.give_feedback("1", "Bar", accepted=True)
            workspace.hide_pin("3", "home-3")
            workspace.keys.make("user", user="1")
            workspace.retention.set(timedelta(days=36_500))
            workspace.forget("2")
            (FIXTURE_DIRECTORY / "contents.json").write_text(
                json.dumps(summarise_workspace(workspace, Path(temporary_directory)), indent=1) + "\n"
            )
        (FIXTURE_DIRECTORY / "sojourn.db.xz").write_bytes(
            lzma.compress(Path(temporary_directory, "sojourn.db").read_bytes())
        )


if __name__ == "__main__":
    generate_fixture()
