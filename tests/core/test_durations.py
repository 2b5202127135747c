"""Every duration parameter accepts a timedelta or the same text, and names itself in an error."""

import sys
from datetime import timedelta
from unittest.mock import patch

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import MONDAY, build_visits

import sojourn
from sojourn.cli import main
from sojourn.recommenders.pins.labels import LabelConfig

SERIES = pl.DataFrame({"node": "a", "time": range(40), "value": [1.0, 2.0] * 20})
VISITS = pl.concat(
    build_visits(str(user), ["gym", "cafe"] * 20, every=timedelta(hours=9)) for user in range(6)
)
FIXES = pl.DataFrame(
    {
        "user": "ana",
        "time": [MONDAY + timedelta(minutes=index) for index in range(21)],
        "lat": 48.8,
        "lon": 2.3,
    }
)
STOPS = pl.DataFrame({"user": ["ana"], "start": [MONDAY], "end": [MONDAY + timedelta(minutes=20)]})


def set_retention(workspace, age):
    workspace.retention.set(age)
    return workspace.retention.age()


# Each function takes a workspace and a duration.
CALLS_BY_PARAMETER = {
    "age": set_retention,
    "wait": lambda _, value: sojourn.Cluster("127.0.0.1:1", wait=value).wait,
    "every": lambda _, value: sojourn.events_of(VISITS).activity(every=value),
    "interval": lambda _, value: sojourn.events_of(VISITS).edges("cooccurrence", interval=value),
    "within": lambda _, value: sojourn.find_rules(VISITS, within=value, min_lift=0),
    "budget": lambda _, value: sojourn.fit_forecaster(SERIES, model="last", budget=value).predict(SERIES),
    "budget of evaluate_forecast": lambda _, value: (
        sojourn.evaluate_forecast(SERIES, models=["last"], budget=value).steps
    ),
    "min_duration": lambda _, value: sojourn.detect_stays(FIXES, min_duration=value),
    "max_silence": lambda _, value: sojourn.detect_movement(FIXES, max_silence=value).stays,
    "max_gap": lambda _, value: sojourn.detect_stays(FIXES, method="sliding", keep_last=True, max_gap=value),
    "min_silence": lambda _, value: sojourn.detect_stays(FIXES, method="csp", min_silence=value),
    **{
        name: lambda _, value, name=name: LabelConfig.from_settings({name: value})
        for name in ("window", "lag", "control")
    },
}


@pytest.mark.parametrize(
    ("text", "expected_seconds"),
    [
        ("30s", 30),
        ("30 sec", 30),
        ("5min", 300),
        ("5m", 300),
        (" 1.5H ", 5400),
        ("1d", 86_400),
        ("12w", 12 * 604_800),
    ],
)
def test_each_spelling_is_parsed(text, expected_seconds):
    assert sojourn.Cluster("127.0.0.1:1", wait=text).wait == timedelta(seconds=expected_seconds)


@pytest.mark.parametrize("label", CALLS_BY_PARAMETER)
def test_a_parameter_accepts_text_and_names_an_invalid_value(label, empty_workspace):
    call_with_duration, name = CALLS_BY_PARAMETER[label], label.split()[0]
    actual, expected = (
        call_with_duration(empty_workspace, "1w"),
        call_with_duration(empty_workspace, timedelta(weeks=1)),
    )
    if isinstance(expected, pl.DataFrame):
        assert_frame_equal(actual, expected, check_row_order=False)
    else:
        assert actual == expected
    invalid_values = ["soon", "", "-1d", "5 parsecs", "9" * 30 + "w", timedelta(days=-1), float("nan"), True]
    if name not in ("every", "interval"):
        invalid_values.append("1mo")
    if name not in ("window", "lag", "control"):
        invalid_values.append(5)
    for value in invalid_values:
        with pytest.raises(sojourn.InputError) as raised:
            call_with_duration(empty_workspace, value)
        assert f"`{name}`" in str(raised.value)
        assert repr(value) in str(raised.value)


def test_min_duration_selects_stays_and_stops():
    assert [len(sojourn.detect_stays(FIXES, min_duration=text)) for text in ("0s", "19min", "0.5h")] == [
        1,
        1,
        0,
    ]
    assert sojourn.evaluate_stays(FIXES, STOPS, min_duration="19min")["recall"][0] == 1
    with pytest.raises(sojourn.TooLittleDataError, match="0:30:00"):
        sojourn.evaluate_stays(FIXES, STOPS, min_duration="0.5h")


def test_pin_settings_require_whole_days():
    assert LabelConfig.from_settings({"Window": "4w", "lag": "0", "control": "48h"}) == LabelConfig(
        window=28, lag=0, control=2
    )
    for value in ("36h", 1.5, timedelta(days=1, microseconds=1)):
        with pytest.raises(sojourn.InputError, match="`lag` must be a whole number of days"):
            LabelConfig.from_settings({"lag": value})


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("retention 12w -w workspace", "kept for 84 days"),
        ("retention 3mo -w workspace", "`age` must be a duration"),
        ("train pins --window 2w --lag 0 --control 7d -w workspace", "Trained pins"),
        ("train pins --set lag=36h -w workspace", "lag must be a whole number of days, not '36h'"),
        ("stays fixes.csv --set max_silence=1w --cluster-wait 2min -o stays.csv", "Wrote 1 rows"),
        ("stays fixes.csv --cluster-wait 30 --min-duration 1w -o stays.csv", "Wrote 0 rows"),
        ("stays fixes.csv --cluster-wait 0", "`--cluster-wait` must be a duration above zero, not '0'"),
        ("stays fixes.csv --method csp --set refine=no", "`refine` must be true or false, not 'no'"),
    ],
)
def test_the_command_line_parses_durations(command, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    FIXES.write_csv("fixes.csv")
    with sojourn.open("workspace") as workspace:
        workspace.add_visits(VISITS)
    with patch.object(sys, "argv", ["sojourn", *command.split()]), pytest.raises(SystemExit):
        main()
    assert expected in capsys.readouterr().err
