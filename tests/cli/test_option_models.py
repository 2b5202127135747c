"""An option is declared once, and appears as a Python keyword, a CLI flag and an HTTP parameter."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import run_sojourn
from typer.testing import CliRunner

import sojourn
from sojourn.cli import app
from sojourn.core.options import resolve_options
from sojourn.recommenders.pins.options import PinOptions

ROOT = Path(__file__).parents[2]
NEW_OPTION = (
    '    min_visits: Annotated[int, Option("Requires `new_only`.", default=2, minimum=1, maximum=9)]\n'
)


def test_a_new_option_reaches_every_interface(tmp_path):
    source_directory = tmp_path / "src"
    shutil.copytree(ROOT / "src", source_directory)
    with (source_directory / "sojourn/recommenders/next_place/options.py").open("a") as file:
        file.write(NEW_OPTION)
    environment = {"PYTHONPATH": str(source_directory)}
    command = [sys.executable, ROOT / "scripts/generate_reference.py", tmp_path]
    subprocess.run(command, check=True, env=os.environ | environment)
    expected_rows = {
        "python.md": "| `min_visits` | `int` | `2` | Requires `new_only`. It must be a number from 1 to 9. |",
        "command-line.md": "| `--min-visits MIN_VISITS` | `2` | Requires --new-only. |",
        "http.md": "| `min_visits` | integer, 1 to 9 | `2` | Requires `new_only`. |",  # From OpenAPI.
    }
    for file_name, expected_row in expected_rows.items():
        assert expected_row in (tmp_path / file_name).read_text()
    # The command passes the value to `Workspace.next_places`, which accepts the keyword and checks the range.
    sojourn.open(tmp_path / "city").close()
    result = run_sojourn("next", "1", "-w", tmp_path / "city", "--min-visits", 0, status=2, **environment)
    assert "Error: --min-visits must be an integer from 1 to 9, not 0." in result.stderr


@pytest.mark.parametrize(
    ("method", "name", "value"),
    [
        ("next_places", "k", 0),
        ("next_places", "k", 2.5),
        ("next_places", "k", None),
        ("next_places", "radius_m", 0),
        ("next_places", "radius_m", float("nan")),
        ("next_places", "radius_m", "far"),
        ("next_services", "k", 0),
        ("next_services", "places", 101),
        ("pins", "limit", 0),
        ("pins", "zoom", 24.5),
    ],
)
def test_an_invalid_number_raises_an_error_with_its_field(empty_workspace, method, name, value):
    with pytest.raises(
        sojourn.InputError, match=rf"^`{name}` must be .*, not {re.escape(repr(value))}"
    ) as raised:
        getattr(empty_workspace, method)("1", **{name: value})
    assert raised.value.field == name


def test_omitted_options_get_their_defaults():
    assert resolve_options(PinOptions, {}) == {"limit": 20, "bbox": None, "zoom": None, "damped": True}
    for limit in (None, np.int64(1000)):
        assert resolve_options(PinOptions, {"limit": limit})["limit"] == limit


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["import", "visits.csv"], "--timezone, --column, --date-order, `radius_m`, `sojourn users`"),
        (["next", "1"], "--timezone, --column, --date-order, --radius, `sojourn users`"),
        (["evaluate", "pins"], "`timezone`, `columns`, `date_order`, `radius_m`, `sojourn users`"),
    ],
)
def test_an_error_names_the_flags_of_the_running_command(command, expected, monkeypatch):
    def raise_error(*_, **__):
        raise sojourn.InputError("`timezone`, `columns`, `date_order`, `radius_m`, `sojourn users`")

    monkeypatch.setattr("sojourn.io.reading.read_sources", raise_error)
    monkeypatch.setattr(sojourn, "open", raise_error)
    result = CliRunner().invoke(app, [*command, "-w", "city"], catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (2, f"Error: {expected}\n")


def test_a_note_names_the_flags_of_the_running_command(empty_workspace, monkeypatch):
    monkeypatch.setattr(sojourn.Workspace, "backup", lambda *_: "`location`")
    result = CliRunner().invoke(app, ["backup", "copy", "-w", empty_workspace.name], catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (0, "Copied to --workspace.\n")
