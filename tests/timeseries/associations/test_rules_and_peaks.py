from datetime import UTC, timedelta

import numpy as np
import polars as pl
import pytest
from counts import HOUR, START, build_posts, build_series, generate_times, sample_daily_counts

import sojourn


def test_rules_equal_brute_force_counts():
    rng = np.random.default_rng(0)
    rows = {
        (f"u{rng.integers(8)}", START.replace(tzinfo=UTC) + HOUR * int(rng.integers(60)), str(topic))
        for topic in rng.choice(list("abcd"), 300)
    }
    rules = sojourn.find_rules(pl.DataFrame(list(rows), ["user", "time", "topic"], orient="row"), min_lift=0)

    def is_followed_by(row, consequent):
        return any((row[0], row[1] + HOUR * hours, consequent) in rows for hours in (1, 2))

    assert len(rules) == 12
    for antecedent, consequent, count, user_count, support, confidence, lift in rules.rows():
        antecedent_rows = [row for row in rows if row[2] == antecedent]
        matching_rows = [row for row in antecedent_rows if is_followed_by(row, consequent)]
        base_rate = np.mean([is_followed_by(row, consequent) for row in rows if row[2] != consequent])
        assert (count, user_count) == (len(matching_rows), len({row[0] for row in matching_rows}))
        assert (support, confidence) == pytest.approx((count / len(rows), count / len(antecedent_rows)))
        assert lift == pytest.approx(confidence / base_rate)


@pytest.mark.parametrize(("users", "expected"), [(4, []), (5, [("gym", "juice")])])
def test_a_rule_requires_five_users_regardless_of_its_count(users, expected):
    days = generate_times(timedelta(days=1), 40)
    sequential_posts = [
        build_posts(days, "gym", users),
        build_posts([day + HOUR for day in days], "juice", users),
    ]
    unrelated_posts = [
        build_posts([day + hours * HOUR for day in days], topic, 9)
        for hours, topic in ((9, "gym"), (15, "juice"))
    ]
    assert (
        sojourn.find_rules(pl.concat(sequential_posts + unrelated_posts))["first", "then"].rows() == expected
    )


def test_rules_require_a_user_column():
    with pytest.raises(sojourn.InputError, match="no user column"):
        sojourn.find_rules(build_posts(generate_times(HOUR, 9)).drop("user"))


def test_peak_hours_are_local_and_noise_has_no_peak():
    times = pl.Series(generate_times(HOUR, 24 * 28))
    local_times = times.dt.convert_time_zone("Asia/Tokyo")
    is_peak = (local_times.dt.hour().is_in([8, 17, 18]) & (local_times.dt.weekday() < 6)).to_numpy()
    counts = np.random.default_rng(0).poisson(np.column_stack([5 + 30 * is_peak, np.full(len(is_peak), 5)]))
    peaks = sojourn.find_peaks(build_series(counts, times), timezone="Asia/Tokyo")
    assert peaks.drop("value", "lift").rows() == [("n0", "workdays", 8, 9), ("n0", "workdays", 17, 19)]
    np.testing.assert_allclose(peaks["lift"], 35 / 8.75, rtol=0.15)


def test_a_surge_is_detected_and_a_daily_peak_is_ignored():
    counts = np.column_stack(
        [sample_daily_counts(node_count=3), sample_daily_counts(node_count=3, level=0.05)]
    )
    counts[200:203, 1] += 90
    surges = sojourn.find_surges(build_series(counts))
    assert surges["node", "start", "end"].rows() == [("n1", START + 200 * HOUR, START + 203 * HOUR)]
    assert surges["value"][0] - surges["usual"][0] == pytest.approx(270, abs=40)
