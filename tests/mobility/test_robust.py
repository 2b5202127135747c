"""The default detector, on patterns that occur in real phone data."""

from datetime import date, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from support import REAL_DATA_DIRECTORY, requires_real_data
from traces import PARIS, START, Trace, compute_position, from_minutes

import sojourn

COLUMNS = ["user", "start", "end", "lat", "lon", "fix_count", "kind", "open", "accuracy_m"]


def detect_trace_stays(trace, **parameters):
    return sojourn.detect_stays(trace.fixes, **parameters)


def get_durations_minutes(stays):
    return [round((end - start) / from_minutes(1)) for start, end in stays["start", "end"].rows()]


def test_a_stay_at_the_end_of_a_trace_is_open():
    stays = detect_trace_stays(Trace().add_fix().add_stay(20).add_move(2000, 10).add_stay(40))
    assert stays.columns == COLUMNS
    assert (get_durations_minutes(stays), stays["open"].to_list(), stays["kind"][0]) == (
        [20, 40],
        [False, True],
        "marked",
    )


def test_a_stay_ends_near_its_last_fix_when_the_next_is_far():
    stays = detect_trace_stays(
        Trace().add_fix().add_stay(66).add_gap(17, resume_at_m=15_000).add_move(20_000, 5)
    )
    assert abs(stays["end"].item() - (START + from_minutes(66))) < from_minutes(2)


def test_a_gap_that_ends_nearby_extends_the_stay_until_the_estimated_departure():
    assert get_durations_minutes(
        detect_trace_stays(Trace().add_fix().add_stay(4).add_gap(120, resume_at_m=600).add_move(3000, 8))
    ) == [121]


def test_a_long_gap_that_ends_far_away_does_not_extend_the_stay():
    assert get_durations_minutes(
        detect_trace_stays(
            Trace().add_fix().add_stay(10).add_gap(480, resume_at_m=15_000).add_move(20_000, 5)
        )
    ) == [10]


def test_a_gap_between_two_nearby_fixes_is_one_delayed_stay():
    stays = detect_trace_stays(Trace().add_fix().add_gap(480))
    assert (get_durations_minutes(stays), stays["kind"].item(), stays["fix_count"].item()) == (
        [480],
        "delayed",
        2,
    )


def test_a_four_year_gap_is_not_a_stay():
    assert get_durations_minutes(
        detect_trace_stays(
            Trace(start=START.replace(year=2019)).add_fix().add_gap(4 * 365 * 24 * 60).add_stay(10)
        )
    ) == [10]


def test_two_stops_with_no_fix_between_are_two_stays_and_the_second_keeps_its_first_fix():
    stays = detect_trace_stays(Trace().add_fix().add_stay(30).add_gap(0.5, resume_at_m=300).add_stay(30))
    assert stays["fix_count"].to_list() == [61, 61]
    assert stays["start"][1] == START + from_minutes(30.5)


@pytest.mark.parametrize("method", ["robust", "sliding", "csp", "speed"])
def test_input_without_a_stay_gives_an_empty_table(method):
    moving_fixes = Trace().add_fix().add_move(9000, 30).fixes
    for fixes in (moving_fixes, moving_fixes.clear(), moving_fixes.head(1), pl.DataFrame()):
        stays = sojourn.detect_stays(fixes, method=method)
        assert stays.is_empty()
        assert stays.schema == detect_trace_stays(Trace().add_fix().add_stay(9)).schema


def test_an_hour_of_identical_fixes_is_one_stay():
    assert get_durations_minutes(detect_trace_stays(Trace(noise_m=0).add_fix().add_stay(60))) == [60]


@pytest.mark.parametrize("interval_s", [5, 60, 600, 1800])
def test_a_spike_does_not_split_a_stay(interval_s):
    trace = Trace(interval_s=interval_s).add_fix().add_stay(120)
    trace.rows[len(trace.rows) // 2] |= compute_position(2000)
    movement = sojourn.detect_movement(trace.fixes)
    assert get_durations_minutes(movement.stays) == [120]
    assert movement.stays["lon"].item() == pytest.approx(PARIS[1], abs=1e-4)
    assert movement.report.left_out == {"a spike: far out and straight back": 1}


def test_fixes_at_zero_coordinates_are_dropped_and_counted():
    movement = sojourn.detect_movement(Trace(origin=(0, 0), noise_m=0).add_stay(420).fixes)
    assert movement.stays.is_empty()
    assert list(movement.report.left_out.values()) == [840]


def test_inaccurate_repeated_and_impossible_fixes_are_dropped_and_counted():
    valid_fixes = Trace().add_fix().add_stay(30).fixes.with_columns(accuracy_m=10.0)
    inaccurate_fixes = valid_fixes[5:9].with_columns(
        pl.col("time") + timedelta(seconds=1), pl.col("lat") + 0.02, accuracy_m=1500.0
    )
    movement = sojourn.detect_movement(
        pl.concat(
            [valid_fixes, inaccurate_fixes, valid_fixes[:3], valid_fixes[:2].with_columns(lat=float("nan"))]
        )
    )
    assert_frame_equal(movement.stays, sojourn.detect_stays(valid_fixes))
    assert sorted(movement.report.left_out.values()) == [2, 3, 4]
    assert movement.report.kept == len(valid_fixes)


@pytest.mark.parametrize("km_per_hour", [300, 900])
def test_trains_and_flights_are_kept_as_movement(km_per_hour):
    movement = sojourn.detect_movement(
        Trace().add_fix().add_stay(10).add_move(km_per_hour * 1000, 60).add_stay(10).fixes
    )
    assert get_durations_minutes(movement.stays) == [10, 10]
    assert movement.report.left_out == {}
    assert movement.trips["distance_m"].item() == pytest.approx(km_per_hour * 1000, rel=0.01)


@pytest.mark.parametrize("street_m", [100, 400, 2000])
def test_a_street_passed_daily_is_not_a_stay(street_m):
    trace = Trace(interval_s=10).add_fix()
    for _ in range(10):
        trace.add_move(street_m, street_m / 80).add_gap(24 * 60 - street_m / 80, resume_at_m=0)
    assert detect_trace_stays(trace).is_empty()


@pytest.mark.parametrize("interval_s", [300, 600, 900])
def test_a_walk_with_a_low_rate_logger_is_not_a_stay(interval_s):
    assert detect_trace_stays(
        Trace(interval_s=interval_s).add_fix().add_move(9000, 120).add_move(9100, 0.5)
    ).is_empty()


@pytest.mark.parametrize("metres_per_minute", [83, 250])
def test_a_signal_gap_during_a_trip_is_not_a_stay(metres_per_minute):
    trace = (
        Trace().add_fix().add_move(12 * metres_per_minute, 12).add_gap(11, resume_at_m=23 * metres_per_minute)
    )
    assert detect_trace_stays(trace.add_move(35 * metres_per_minute, 12)).is_empty()


def test_a_street_passed_at_varying_hours_is_not_a_stay():
    trace = Trace().add_fix()
    for hours in (19, 29) * 3:
        trace.add_move(400, 5).add_gap(hours * 60, resume_at_m=0)
    assert detect_trace_stays(trace).is_empty()


def test_sparse_and_inaccurate_fixes_do_not_split_a_stay():
    fixes = Trace(interval_s=600, noise_m=40).add_fix().add_stay(480).fixes.with_columns(accuracy_m=60.0)
    assert len(sojourn.detect_stays(fixes)) == 1


def test_a_stop_across_longitude_180_is_one_stay_centred_there():
    stays = detect_trace_stays(Trace(origin=(-16.8, 180.0), noise_m=10).add_fix().add_stay(60))
    assert abs(stays["lon"].item()) == pytest.approx(180, abs=1e-4)


@pytest.mark.parametrize("interval_s", [5, 60])
def test_drift_does_not_split_a_long_indoor_stay(interval_s):
    (duration_minutes,) = get_durations_minutes(
        detect_trace_stays(Trace(interval_s=interval_s, noise_m=45).add_fix().add_stay(480))
    )
    assert duration_minutes > 460


def test_a_short_round_trip_separates_two_stays_at_one_position():
    assert get_durations_minutes(
        detect_trace_stays(
            Trace().add_fix().add_stay(60).add_move(400, 5).add_stay(10).add_move(0, 5).add_stay(60)
        )
    ) == [60, 10, 60]


STEP_LISTS = st.lists(
    st.tuples(st.sampled_from([0, 1, 30, 200, 4000, 90_000]), st.floats(-300, 300)), min_size=1, max_size=60
)


@given(STEP_LISTS, st.floats(1, 2000), st.integers(0, 7200), st.randoms())
def test_stays_are_long_enough_never_overlap_and_ignore_row_order(steps, radius_m, min_duration_s, rng):
    trace = Trace()
    for gap_s, step_m in steps:
        trace.add_gap(gap_s / 60, resume_at_m=trace.east_m + step_m)
    parameters = {"radius_m": radius_m, "min_duration": timedelta(seconds=min_duration_s)}
    stays = detect_trace_stays(trace, **parameters)
    assert (stays["end"] - stays["start"] >= parameters["min_duration"]).all()
    assert (stays["start"][1:] >= stays["end"][:-1]).all()
    rng.shuffle(trace.rows)
    assert_frame_equal(detect_trace_stays(trace, **parameters), stays)


def test_interleaved_users_and_other_column_names_give_the_same_stays():
    fixes = pl.concat(
        Trace(user).add_fix().add_stay(duration_minutes).add_move(900, 5).fixes
        for user, duration_minutes in (("007", 10), ("7", 20))
    )
    stays = sojourn.detect_stays(fixes)
    assert (stays["user"].to_list(), get_durations_minutes(stays)) == (["007", "7"], [10, 20])
    assert_frame_equal(sojourn.detect_stays(fixes.sort("time")), stays)
    renamed = fixes.rename({"user": "user_id", "time": "tracked_at", "lon": "lng"}).to_pandas()
    assert_frame_equal(sojourn.detect_stays(renamed), stays)


def test_trips_and_days_distinguish_a_stay_from_untracked_time():
    trace = Trace().add_fix().add_stay(10).add_gap(14 * 60 + 50).add_stay(60).add_move(1200, 15).add_stay(45)
    movement = sojourn.detect_movement(trace.add_gap(48 * 60, resume_at_m=9000).add_stay(30).fixes)
    assert movement.trips["origin", "destination", "has_gap"].rows() == [(0, 1, False), (1, 2, True)]
    assert movement.trips["distance_m"].to_list() == pytest.approx([1200, 7800], rel=0.05)
    assert movement.days["day"].to_list() == [date(2024, 7, day) for day in (1, 2, 3, 4)]
    assert movement.days["tracked_hours"].to_list() == pytest.approx([15, 2, 0, 0.5])
    assert movement.days["stay_hours"].to_list() == pytest.approx([15, 1.75, 0, 0.5], abs=0.03)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"method": "best"}, "robust, csp"),
        ({"max_gap": from_minutes(1)}, "no parameter 'max_gap'"),
        ({"radius_m": 0}, "positive"),
        ({"min_duration": 5}, "timedelta"),
    ],
)
def test_an_invalid_parameter_raises_a_descriptive_error(parameters, message):
    with pytest.raises(sojourn.InputError, match=message):
        detect_trace_stays(Trace().add_fix(), **parameters)


@requires_real_data
def test_robust_has_the_best_f1_on_real_data_with_or_without_accuracy():
    fixes, stops = (
        pl.read_parquet(REAL_DATA_DIRECTORY / "gps" / f"mobilitynet-{name}.parquet")
        for name in ("fixes", "stops")
    )
    for input_fixes, min_f1 in ((fixes, 0.86), (fixes.drop("accuracy_m"), 0.75)):
        scores = sojourn.evaluate_stays(input_fixes, stops).sort("f1", descending=True)
        assert scores["method"][0] == "robust"
        assert scores["f1"][0] > min_f1
