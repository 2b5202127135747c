import json
import subprocess
import sys

import polars as pl
import pytest
from serving import start_server
from support import build_visits, run_sojourn


def test_import_train_and_next_do_not_depend_on_the_system_time_zone(tmp_path):
    lines = [
        f"ana;{place};{day:02}.07.2024 {hour}:00"
        for day in range(1, 27)
        for place, hour in (("Café", 8), ("Gym", 19))
    ]
    (tmp_path / "visits.csv").write_text("\n".join(["User;Venue;Time", *lines]))
    outputs = []
    for zone in ("UTC", "Australia/Sydney"):
        (tmp_path / zone).mkdir(parents=True)
        environment = {"cwd": tmp_path / zone, "TZ": zone, "SOJOURN_WORKSPACE": "city"}
        import_result = run_sojourn(
            "import", tmp_path / "visits.csv", "--timezone", "Europe/Paris", **environment
        )
        assert "52 new visits" in import_result.stderr
        assert "too little data" in run_sojourn("train", **environment).stderr
        outputs.append(
            [
                run_sojourn(*command, **environment).stdout
                for command in (["next", "ana", "--at", "2024-07-29 19:00"], ["info"])
            ]
        )
    assert outputs[0] == outputs[1]
    assert outputs[0][0].splitlines()[1].startswith("Gym")
    assert "weekday evenings" in outputs[0][0]


def test_the_demo_prints_recommendations_and_rejects_a_workspace_with_other_data(
    tmp_path, workspace_directory
):
    result = run_sojourn("demo", "--no-serve", cwd=tmp_path)
    assert result.stdout.count("(simulated)") == 6
    assert "You often come here on weekday" in result.stdout
    assert "Training the network" in result.stderr
    with start_server(tmp_path / "demo-city", command="demo") as server, server.create_client() as client:
        assert client.get("users/phone-1/pins").json()["pins"]
    assert "contains other data" in run_sojourn("demo", "-w", workspace_directory, status=2).stderr


def test_help_imports_no_large_library():
    command = [sys.executable, "-X", "importtime", "-m", "sojourn", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported_modules
    assert not imported_modules & {"numpy", "polars", "numba", "sqlalchemy", "lightgbm", "torch", "pydantic"}


def test_next_writes_a_file_and_reads_a_history_file(workspace_directory, tmp_path):
    run_sojourn(
        "next",
        "--all",
        "-k",
        2,
        "--category",
        "bar",
        "-w",
        workspace_directory,
        "-o",
        tmp_path / "all.parquet",
    )
    assert pl.read_parquet(tmp_path / "all.parquet")["category"].to_list() == ["Bar"] * 80
    build_visits("x", ["venue-1"] * 5).drop("user").write_csv(tmp_path / "mine.csv")
    result = run_sojourn("next", "--history", tmp_path / "mine.csv", "-w", workspace_directory, "--json")
    assert json.loads(result.stdout)[0]["place"] == "venue-1"


def test_control_characters_in_a_place_name_are_not_printed(trained_workspace, workspace_directory):
    trained_workspace.add_places({"place": ["home-1"], "name": ["\x1b[2J[bold]Flat"]})
    output = run_sojourn("next", "1", "-w", workspace_directory).stdout
    assert "[2J[bold]Flat" in output
    assert "\x1b" not in output


def test_models_are_listed_and_rolled_back(workspace_directory):
    def list_active_models(*options):
        return [
            model["model"]
            for model in json.loads(
                run_sojourn("models", "-w", workspace_directory, "--json", *options).stdout
            )
            if model["active"]
        ]

    assert list_active_models("--activate", 3) == ["markov"]
    assert list_active_models("--roll-back", "next") == ["frequent"]


def test_a_split_is_exported_and_predictions_are_scored(workspace_directory, tmp_path):
    command = ["evaluate", "next", "-w", workspace_directory, "--split", "last", "--model", "markov"]
    run_sojourn(*command, "--export-split", tmp_path / "split.csv")
    pl.read_csv(tmp_path / "split.csv").filter("target").select("visit", "place", rank=1).write_csv(
        tmp_path / "mine.csv"
    )
    report = run_sojourn(*command, "--predictions", tmp_path / "mine.csv").stdout
    for expected in (
        "for testing",
        "1.000 (1.000 to 1.000)",
        "predictions - markov",
        "Calibration of markov",
    ):
        assert expected in report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train"], "There is no workspace"),
        (["info"], "There is no workspace"),
        (["import", "absent.csv"], "absent.csv: No such file"),
        (["import", "absent.csv", "--timezone", "Mars"], "'Mars' is not a time zone"),
        (["import", "absent.csv", "--column", "user"], "OURS=YOURS"),
        (["next"], "Pass one of a user"),
        (["next", "1", "-o", "places.xlsx"], "must end in"),
    ],
)
def test_an_invalid_argument_is_reported_and_creates_no_workspace(tmp_path, arguments, message):
    assert message in run_sojourn(*arguments, "-w", "city", cwd=tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())
