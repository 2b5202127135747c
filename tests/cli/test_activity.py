import json
from datetime import timedelta

import polars as pl
import pytest
from counts import HOUR, build_posts, build_series, generate_times, sample_daily_counts
from support import run_sojourn
from typer.testing import CliRunner

import sojourn
from sojourn.cli import app


def run_command(*arguments):
    """Run a command in this process, which avoids the start-up time of Python."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run_json_command(*arguments):
    result = run_command(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture
def series_path(tmp_path):
    build_series(sample_daily_counts(24 * 10, 2), node_names=["007", "7"]).write_csv(tmp_path / "series.csv")
    return tmp_path / "series.csv"


@pytest.fixture
def posts_path(tmp_path):
    times = generate_times(timedelta(minutes=50), 300)
    rows = [
        build_posts(times, "#Gym", lat=34.05, lon=-118.24),
        build_posts([time + HOUR for time in times], "#juice"),
    ]
    pl.concat(rows, how="diagonal").rename({"topic": "hashtags"}).write_csv(tmp_path / "posts.csv")
    return tmp_path / "posts.csv"


def test_a_forecaster_with_edges_and_covariates_is_saved_and_loaded(series_path, tmp_path):
    edges, holidays, model_path = (
        tmp_path / name for name in ("edges.csv", "holidays.csv", "model.safetensors")
    )
    edges.write_text("source,target\n007,7\n")
    holidays.write_text("date,name\n2024-01-06,Epiphany\n")
    expected = run_json_command(
        "forecast",
        series_path,
        "--budget",
        "1s",
        "--edges",
        edges,
        "--covariates",
        holidays,
        "--save",
        model_path,
    )
    assert [row["node"] for row in expected] == ["007"] * 6 + ["7"] * 6
    assert run_json_command("forecast", series_path, "--load", model_path) == expected
    assert "Forecasts by" in run_command("forecast", series_path, "--load", model_path).stderr


def test_posts_give_the_same_local_forecast_in_any_system_time_zone(posts_path):
    arguments = "forecast", posts_path, "--model", "seasonal", "--every", "1d", "--horizon", 1, "--json"
    sydney_forecast = json.loads(run_sojourn(*arguments, TZ="Australia/Sydney").stdout)
    assert sydney_forecast == run_json_command(*arguments)
    assert [(row["node"], row["time"][10:]) for row in sydney_forecast] == [
        (topic, "T00:00:00-08:00") for topic in ("gym", "juice")
    ]


def test_counted_activity_reads_back_as_the_same_series(posts_path, tmp_path):
    run_command("activity", posts_path, "-o", tmp_path / "counts.csv")
    timezone_option = "--timezone", "America/Los_Angeles"
    direct_forecast, round_trip_forecast = (
        run_json_command("forecast", file, "--model", "seasonal", *timezone_option)
        for file in (posts_path, tmp_path / "counts.csv")
    )
    assert [row["value"] for row in direct_forecast] == [row["value"] for row in round_trip_forecast]
    assert (
        run_json_command("associations", posts_path, "--find", "rules", "--within", "1h")[0]["then"]
        == "juice"
    )


def test_a_workspace_gives_geojson_forecasts_and_associations(simulated_city, tmp_path):
    with sojourn.open(tmp_path / "city") as workspace:
        workspace.add(simulated_city)
    workspace_option, output_path = ("-w", tmp_path / "city"), tmp_path / "map.geojson"
    run_command(
        "forecast",
        *workspace_option,
        "--graph",
        "flow",
        "--graph-interval",
        "1w",
        "--budget",
        "1s",
        "-o",
        output_path,
    )
    feature = json.loads(output_path.read_text())["features"][0]
    assert feature["geometry"]["coordinates"] == pytest.approx([-0.4, 39.47], abs=0.2)
    assert feature["properties"]["low"] <= feature["properties"]["high"]
    assert (
        min(row["users"] for row in run_json_command("associations", *workspace_option, "--find", "rules"))
        >= 5
    )
    assert run_json_command("associations", *workspace_option, "--find", "peaks", "--by", "category")
    assert all(row["q_value"] <= 0.05 for row in run_json_command("associations", *workspace_option))


def test_an_evaluation_prints_tables_and_writes_a_plot(series_path, tmp_path):
    result = run_command(
        "evaluate", "forecast", series_path, "--model", "last", "--plot", tmp_path / "steps.svg"
    )
    assert all(word in result.stdout for word in ("seasonal", "coverage", "precision", "By steps ahead"))
    assert "<svg" in (tmp_path / "steps.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["forecast", "--by", "area"], "contains a series"),
        (["forecast", "--graph", "flow"], "needs visits or posts"),
        (["forecast", "--save", "series.csv"], "must end in"),
        (["forecast", "-o", "map.geojson"], "no coordinates"),
        (["forecast", "--load", "model", "--horizon", 3], "already fitted"),
        (["associations", "--find", "causes"], "--find takes"),
    ],
)
def test_an_invalid_argument_is_reported(series_path, arguments, message):
    result = run_command(*arguments, series_path)
    assert result.exit_code == 2
    assert message in result.stderr


def test_an_outlying_date_changes_no_forecast_unless_the_period_includes_it(posts_path):
    arguments = "forecast", posts_path, "--model", "seasonal"
    expected = run_json_command(*arguments)
    with posts_path.open("a") as file:
        file.write("2001-01-01T00:00:00Z,outlier,,,#gym\n")
    assert run_json_command(*arguments) == expected
    assert "1 events are outside the default period" in run_command(*arguments).stderr
    assert (
        run_json_command("activity", posts_path, "--every", "1mo", "--since", "2000-12-01")[0]["value"] == 1
    )
