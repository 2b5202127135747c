from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from counts import HOUR, START, build_series, generate_times, sample_daily_counts

import sojourn
from sojourn.timeseries.activity.seasonality import (
    NO_SEASONAL_LAG,
    Seasonality,
    build_seasonalities,
    compute_seasonal_moments,
    estimate_period,
    find_seasonal_lags,
)
from sojourn.timeseries.activity.series_matrix import build_series_matrix


def predict_next_times(times, horizon=2, **options):
    series = build_series(np.ones((len(times), 1)), times)
    forecast = sojourn.fit_forecaster(series, horizon, model="last", **options).predict(series)
    assert forecast["time"].dtype == series["time"].dtype
    return forecast["time"].to_list()


def generate_local_times(first, last, step, zone="America/New_York"):
    return pl.datetime_range(first, last, step, time_zone=zone, eager=True)


def test_closed_nights_and_absent_weekends_are_skipped():
    hours = [START + HOUR * step for step in range(24 * 12)]
    open_hours = [time for time in hours if 9 <= time.hour < 17 and time.weekday() < 5]
    assert predict_next_times(open_hours) == [datetime(2024, 1, 15, 9), datetime(2024, 1, 15, 10)]


def test_one_missing_day_is_a_gap_and_not_a_closure():
    series = build_series(sample_daily_counts(24 * 9, 1)).filter(pl.col("time").dt.day() != 3)
    assert np.isnan(build_series_matrix(series).values).sum() == 24
    assert predict_next_times(series["time"])[0] == datetime(2024, 1, 10)


def test_forecast_times_keep_the_input_dtype():
    assert predict_next_times(pl.Series(range(10, 60, 5), dtype=pl.Int32)) == [60, 65]
    assert predict_next_times([date(2023, month, 1) for month in range(1, 13)]) == [
        date(2024, 1, 1),
        date(2024, 2, 1),
    ]
    month_ends = pl.Series([date(2023, month, 1) for month in range(1, 13)]).dt.month_end()
    assert predict_next_times(month_ends) == [date(2024, 1, 31), date(2024, 2, 29)]
    assert (
        predict_next_times(pl.Series(generate_times(HOUR, 9)).dt.cast_time_unit("ns"), 1)
        == generate_times(HOUR, 10)[-1:]
    )


def test_hourly_and_daily_steps_continue_across_daylight_saving():
    hours = predict_next_times(generate_local_times(datetime(2024, 11, 1), datetime(2024, 11, 3), "1h"), 3)
    assert [(time.hour, time.astimezone(UTC).hour) for time in hours] == [(1, 5), (1, 6), (2, 7)]
    days = generate_local_times(datetime(2024, 3, 1), datetime(2024, 3, 10), "1d")
    assert [(time.day, time.hour) for time in predict_next_times(days)] == [(11, 0), (12, 0)]


def test_local_days_in_utc_require_a_timezone():
    days = generate_local_times(datetime(2024, 3, 1), datetime(2024, 3, 20), "1d").dt.convert_time_zone("UTC")
    with pytest.raises(sojourn.InputError, match="set `timezone`"):
        predict_next_times(days)
    assert predict_next_times(days, 1, timezone="America/New_York") == [datetime(2024, 3, 21, 4, tzinfo=UTC)]


def test_an_absent_row_is_a_gap_unless_missing_is_zero():
    series = pl.DataFrame(
        {"node": ["007", "007", "7", "7", "7"], "time": [1, 3, 1, 2, 3], "value": [4, 0, 1, 2, None]}
    )
    gap_matrix, zero_matrix = build_series_matrix(series), build_series_matrix(series, missing="zero")
    assert gap_matrix.nodes == ["007", "7"]
    np.testing.assert_array_equal(gap_matrix.values, [[4, 1], [np.nan, 2], [0, np.nan]])
    np.testing.assert_array_equal(zero_matrix.values, [[4, 1], [0, 2], [0, np.nan]])
    assert "2 of 6 values are missing" in gap_matrix.notes[0]


def test_a_repeated_time_is_averaged_and_reported():
    series = build_series(np.full((100, 1), 2))
    matrix = build_series_matrix(
        pl.concat([series, series, series.head(1).with_columns(value=8.0)]).unique(maintain_order=True)
    )
    assert matrix.values[:2, 0].tolist() == [5, 2]
    assert "their mean is used" in matrix.notes[0]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([*generate_times(HOUR, 30), datetime(2024, 1, 1, 5, 3, tzinfo=UTC)], "05:03:00.* lies between"),
        ([*generate_times(HOUR, 30), datetime(2099, 1, 1, tzinfo=UTC)], "outlying date"),
        (generate_times(HOUR, 30) * 2, "Sum them first"),
        (generate_times(HOUR, 1), "two or more distinct times"),
    ],
)
def test_invalid_series_times_are_rejected(times, message):
    with pytest.raises(sojourn.SojournError, match=message):
        build_series_matrix(build_series(np.arange(len(times))[:, None], times))


def test_a_period_is_detected_only_in_periodic_series():
    assert estimate_period(build_series_matrix(build_series(sample_daily_counts(200), range(200)))) == 24
    assert (
        estimate_period(
            build_series_matrix(build_series(np.random.default_rng(0).normal(size=(200, 4)), range(200)))
        )
        == 1
    )


def test_seasonal_lags_and_moments_equal_a_brute_force_search():
    rng = np.random.default_rng(0)
    slots, values = rng.integers(5, size=80), rng.normal(1000, 1, (80, 2)).astype(np.float32)
    values[rng.random(values.shape) < 0.1] = np.nan
    lag_indices = find_seasonal_lags(Seasonality(slots, 4), min_lag=6, backfill_end=30)
    means, standard_deviations = compute_seasonal_moments(values, lag_indices)
    for step, slot in enumerate(slots):
        earlier_steps = [other_step for other_step in range(step - 6, -1, -1) if slots[other_step] == slot][
            :4
        ]
        later_steps = [other_step for other_step in range(step + 6, 30) if slots[other_step] == slot][
            : max(3 - len(earlier_steps), 0)
        ]
        assert [
            index for index in lag_indices[step] if index != NO_SEASONAL_LAG
        ] == earlier_steps + later_steps
        lag_values = pl.Series(values[earlier_steps + later_steps, 0], dtype=pl.Float64, nan_to_null=True)
        expected = [lag_values.mean(), lag_values.std(0)] if lag_values.count() else [np.nan, np.nan]
        np.testing.assert_allclose([means[step, 0], standard_deviations[step, 0]], expected, atol=1e-3)


def test_weekly_seasonal_lags_surround_the_same_date_in_earlier_years():
    weeks = [date(2015, 1, 5) + timedelta(weeks=week) for week in range(52 * 9)]
    matrix = build_series_matrix(build_series(np.ones((len(weeks), 1)), weeks))
    lag_indices = find_seasonal_lags(build_seasonalities(matrix.times, matrix.frequency, 1)[0], min_lag=3)
    for step in range(-10, 0):
        lag_weeks = [weeks[index] for index in lag_indices[step]]
        assert sorted(week.year for week in lag_weeks) == sorted(2 * list(range(2015, 2023)))
        offsets = [(week - weeks[step].replace(year=week.year)).days for week in lag_weeks]
        assert max(map(abs, offsets)) <= 6
        assert abs(np.mean(offsets)) < 1


def test_a_series_over_the_size_limit_is_rejected():
    times = [START + timedelta(minutes=step) for step in range(10_000)]
    with pytest.raises(sojourn.InputError, match="limit of 50,000,000"):
        build_series_matrix(pl.DataFrame({"node": range(10_000), "time": times, "value": 1}))
