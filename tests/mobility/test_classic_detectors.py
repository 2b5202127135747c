"""The published detectors, compared with naive implementations of their definitions."""

import math
from datetime import timedelta
from itertools import pairwise

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from traces import START, Trace, from_minutes

import sojourn


def compute_distance_m(fix, other_fix):
    lat_offset, lon_offset = (
        math.radians(other_fix["lat"] - fix["lat"]),
        math.radians(other_fix["lon"] - fix["lon"]),
    )
    longitude_scales = math.cos(math.radians(fix["lat"])) * math.cos(math.radians(other_fix["lat"]))
    return (
        2
        * 6_371_000
        * math.asin(
            math.sqrt(math.sin(lat_offset / 2) ** 2 + longitude_scales * math.sin(lon_offset / 2) ** 2)
        )
    )


@st.composite
def generate_traces(draw, step_m, latitudes=(0.1, 48.85, -80.0)):
    trace = Trace(
        origin=(draw(st.sampled_from(latitudes)), draw(st.sampled_from([2.35, 179.999]))), noise_m=step_m / 10
    )
    for gap_s, step_fraction in draw(
        st.lists(st.tuples(st.sampled_from([5, 15, 200, 1500]), st.floats(-1, 1)), min_size=1, max_size=80)
    ):
        trace.add_gap(gap_s / 60, resume_at_m=trace.east_m + step_fraction * step_m)
    return trace


def detect_time_ranges(trace, **parameters):
    return sojourn.detect_stays(trace.fixes, **parameters)["start", "end"].rows()


@given(
    st.sampled_from([100, 20_000]).flatmap(
        lambda radius: st.tuples(st.just(radius), generate_traces(radius * 0.7))
    ),
    st.booleans(),
)
def test_sliding_equals_the_naive_implementation(case, keep_last):
    radius_m, trace = case
    expected, anchor = [], trace.rows[0]
    for previous_fix, fix in pairwise(trace.rows):
        if fix["time"] - previous_fix["time"] > from_minutes(15):
            anchor = fix
        elif compute_distance_m(anchor, fix) >= radius_m:
            expected.append((anchor["time"], fix["time"]))
            anchor = fix
    expected += [(anchor["time"], trace.rows[-1]["time"])] * keep_last
    actual = detect_time_ranges(trace, method="sliding", radius_m=radius_m, keep_last=keep_last)
    assert actual == [(start, end) for start, end in expected if end - start >= from_minutes(5)]


@given(generate_traces(12))
def test_csp_finds_marked_and_delayed_points(trace):
    runs, delayed = [[trace.rows[0]]], []
    for previous_fix, fix in pairwise(trace.rows):
        has_gap = fix["time"] - previous_fix["time"] > timedelta(seconds=1200)
        delayed += [(previous_fix["time"], fix["time"])] * (
            has_gap and compute_distance_m(previous_fix, fix) <= 10
        )
        if has_gap or compute_distance_m(runs[-1][0], fix) >= 15:
            runs.append([])
        runs[-1].append(fix)
    marked = [
        (run[0]["time"], run[-1]["time"])
        for run in runs
        if (run[-1]["time"] - run[0]["time"]).total_seconds() > 20
    ]
    assert detect_time_ranges(trace, method="csp", refine=False, silence_radius_m=10) == sorted(
        marked + delayed
    )


@pytest.mark.parametrize(("point_count", "expected_count"), [(14, 0), (15, 1)])
def test_lsp_merges_more_than_delta_close_points_and_drops_fewer(point_count, expected_count):
    trace = Trace(interval_s=25, noise_m=0)
    for point in range(point_count):
        trace.add_gap(0.1, resume_at_m=17 * (point % 2)).add_stay(25 / 60)
    assert len(detect_time_ranges(trace, method="csp", refine=False)) == point_count
    assert detect_time_ranges(trace, method="csp") == [(trace.rows[0]["time"], trace.time)] * expected_count


def test_lsp_keeps_a_single_long_stay_point():
    stays = sojourn.detect_stays(
        Trace(noise_m=0).add_fix().add_stay(10).add_gap(60).add_move(900, 5).fixes, method="csp"
    )
    assert stays["start", "end", "kind", "fix_count"].rows() == [
        (START, START + from_minutes(70), "delayed", 22)
    ]


@given(generate_traces(40))
def test_speed_detector_equals_the_naive_implementation(trace):
    runs = [[trace.rows[0]["time"]] * 2]
    for previous_fix, fix in pairwise(trace.rows):
        if compute_distance_m(previous_fix, fix) > (fix["time"] - previous_fix["time"]).total_seconds():
            runs.append([fix["time"]] * 2)
        runs[-1][1] = fix["time"]
    assert detect_time_ranges(trace, method="speed") == [
        (start, end) for start, end in runs if end - start >= from_minutes(5)
    ]


def test_evaluation_matches_stays_by_time_overlap():
    fixes = (
        Trace().add_fix().add_stay(30).add_move(3000, 10).add_stay(30).add_move(6000, 10).add_stay(30).fixes
    )
    # In order: matched, less than half of a stay, shorter than `min_duration`, undetected.
    stop_minutes = [(0, 30), (40, 50), (72, 74), (200, 230)]
    stops = pl.DataFrame(
        [("ana", START + from_minutes(start), START + from_minutes(end)) for start, end in stop_minutes],
        ["user", "start", "end"],
        orient="row",
    )
    scores = sojourn.evaluate_stays(fixes, stops)
    assert scores.row(0) == pytest.approx(("robust", 3, 1 / 3, 1 / 3, 1 / 3))
    assert {"speed", "csp", "sliding", "lsp-10"} < set(scores["method"])
