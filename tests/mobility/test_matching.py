"""Derivation of visits from the fixes in a workspace."""

import sqlite3
import tempfile
from contextlib import closing, contextmanager
from datetime import timedelta

import h3
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from support import get_recommended_places
from traces import START, Trace, compute_position, from_minutes

import sojourn
from sojourn.core import progress
from sojourn.core.local_time import MINUTE_US
from sojourn.mobility.matching import MAX_CHECK_IN_LEAD_TIME, CheckIn, match_stays
from sojourn.mobility.trajectory import STAY_DTYPE

LUNCH_TIME = START + timedelta(hours=3, minutes=30)
DERIVATION_LABEL = "Turning fixes into visits"


def build_place(place, east_m, category="Restaurant", **columns):
    return {"place": place, "category": category, **compute_position(east_m), **columns}


def build_lunch_fixes(user="ana", start=LUNCH_TIME):
    return Trace(user, start).add_fix().add_stay(50).add_move(2000, 8).fixes


@pytest.fixture(scope="module")
def phone_city():
    return sojourn.simulate_city(people=3, phones=2, days=21, venues=300)


def test_a_match_has_the_best_place_and_its_alternatives(empty_workspace):
    empty_workspace.add_places(
        [
            build_place("bistro", 10),
            build_place("pizzeria", -25),
            build_place("club", 5, "Nightclub"),
            build_place("far", 400),
        ]
    )
    empty_workspace.add_fixes(build_lunch_fixes())
    visit = empty_workspace.visits("ana").row(0, named=True)
    assert (visit["place"], visit["source"], visit["category"]) == ("bistro", "matched", "Restaurant")
    assert visit["region"] == h3.latlng_to_cell(*compute_position(10).values(), 8)
    assert visit["alternatives"][0]["place"] == "pizzeria"
    assert visit["confidence"] > visit["alternatives"][0]["confidence"] > 0.1
    assert visit["confidence"] + sum(other["confidence"] for other in visit["alternatives"]) == pytest.approx(
        1, abs=0.03
    )


def test_the_hour_and_duration_of_a_stay_affect_its_match(empty_workspace):
    empty_workspace.add_places(
        [build_place("bistro", 10), build_place("club", -10, "Nightclub"), build_place("pump", 0, "Fuel")]
    )
    empty_workspace.add_fixes(
        Trace("night", LUNCH_TIME + timedelta(hours=12)).add_fix().add_stay(150).add_move(2000, 8).fixes
    )
    empty_workspace.add_fixes(Trace("brief", LUNCH_TIME).add_fix().add_stay(7).add_move(2000, 8).fixes)
    assert empty_workspace.visits()["user", "place"].rows() == [("brief", "pump"), ("night", "club")]


def test_a_users_other_stays_break_a_tie(empty_workspace):
    empty_workspace.add_places([build_place("a", -20), build_place("b", 22)])
    empty_workspace.add_fixes(build_lunch_fixes())
    assert empty_workspace.visits()["place"].item() == "a"
    for day in range(1, 6):
        empty_workspace.add_fixes(
            build_lunch_fixes(start=LUNCH_TIME + timedelta(days=day)).with_columns(
                pl.col("lon") + compute_position(25)["lon"] - 2.35
            )
        )
    assert set(empty_workspace.visits()["place"]) == {"b"}


def test_an_unmatched_stay_creates_a_private_place_with_a_stable_id(empty_workspace):
    empty_workspace.add_places([build_place("someones-home", 0, private=True)])
    empty_workspace.add_fixes(Trace(noise_m=0).add_fix().add_stay(60).fixes)
    initial_ids = empty_workspace.visits()["visit", "place"].row(0)
    assert initial_ids[1].startswith("stay:")
    empty_workspace.add_fixes(
        Trace(start=START + from_minutes(60))
        .add_stay(60)
        .add_move(3000, 10)
        .add_stay(20)
        .add_move(20, 10)
        .add_stay(30)
        .fixes
    )
    for user in "xyz":
        empty_workspace.add_fixes(build_lunch_fixes(user))
    user_visits = empty_workspace.visits("ana")
    assert user_visits["visit", "place"].row(0) == initial_ids
    assert user_visits["place"][2] == initial_ids[1] != user_visits["place"][1]
    empty_workspace.train()
    assert set(get_recommended_places(empty_workspace, "ana")) == set(user_visits["place"])
    assert get_recommended_places(empty_workspace, "x") == empty_workspace.visits("x")["place"].to_list()


def test_stops_along_a_street_make_several_places_of_bounded_size(empty_workspace):
    trace = Trace(noise_m=2).add_fix()
    for east_m in range(0, 2000, 40):
        trace.add_move(east_m, 0.5).add_stay(10)
    empty_workspace.add_fixes(trace.fixes)
    extents = (
        empty_workspace.stays()
        .group_by("place")
        .agg(extent_m=(pl.col("lon").max() - pl.col("lon").min()) * 73_000)
    )
    assert len(extents) >= 10
    assert extents["extent_m"].max() <= 150


def test_a_street_passed_every_day_gives_no_visit(empty_workspace):
    empty_workspace.add_places([build_place("kiosk", 1000, "Kiosk")])
    trace = Trace().add_fix()
    for _ in range(7):
        trace.add_stay(10).add_move(2000, 25).add_gap(480).add_move(0, 25).add_gap(900)
    empty_workspace.add_fixes(trace.fixes)
    assert empty_workspace.visits()["place"].n_unique() == 2
    assert "kiosk" not in empty_workspace.visits()["place"]


@pytest.mark.parametrize("order", [(0, 1, 0), (1, 0, 1)])
def test_an_overnight_stay_split_over_two_files_is_one_visit_with_one_id(tmp_path, order):
    fixes = Trace(start=START + timedelta(hours=13)).add_fix().add_stay(600).add_move(2000, 8).fixes
    for file_index, half in enumerate((fixes[:240], fixes[240:])):
        half.write_csv(tmp_path / f"{file_index}.csv")
    with sojourn.open(tmp_path / "split") as split_workspace, sojourn.open(tmp_path / "whole") as reference:
        assert [
            split_workspace.import_files(tmp_path / f"{file_index}.csv").fixes > 0 for file_index in order
        ] == [
            True,
            True,
            False,
        ]
        reference.add_fixes(fixes)
        assert len(reference.visits()) == 1
        assert_frame_equal(split_workspace.visits(), reference.visits())


@settings(max_examples=8)
@given(st.randoms())
def test_results_are_independent_of_import_order_splits_and_repeats(phone_city, rng):
    def compute_results(workspace):
        workspace.train("next", model="markov")
        return workspace.visits(), workspace.stays(), workspace.next_places_for_all()

    check_ins = phone_city.visits.head(20).with_columns(user=pl.lit("phone-1"))
    outdated_places = phone_city.places.with_columns(pl.col("lat") + 0.001, category=pl.lit("Bar"))
    with (
        tempfile.TemporaryDirectory() as directory,
        sojourn.open(f"{directory}/a") as reference,
        sojourn.open(f"{directory}/b") as shuffled,
    ):
        reference.add_places(phone_city.places)
        reference.add_visits(check_ins)
        reference.add_fixes(phone_city.fixes)
        fixes = (
            phone_city.fixes.sample(fraction=1, shuffle=True, seed=1)
            if rng.random() < 0.5
            else phone_city.fixes
        )
        steps = [(shuffled.add_fixes, part) for part in (*fixes.iter_slices(2500), fixes[1000:4000])]
        steps += [(shuffled.add_places, part) for part in phone_city.places.iter_slices(160)] + [
            (shuffled.add_visits, check_ins)
        ]
        rng.shuffle(steps)
        for add, part in [(shuffled.add_places, outdated_places), *steps]:
            add(part)
        for expected, actual in zip(compute_results(reference), compute_results(shuffled), strict=True):
            assert_frame_equal(actual, expected, check_exact=True)
        assert reference.info() == shuffled.info()


def test_corrections_and_deletions_persist_across_imports(empty_workspace):
    empty_workspace.add_places([build_place("bistro", 5), build_place("pizzeria", 60)])
    fixes = pl.concat(build_lunch_fixes(start=LUNCH_TIME + timedelta(days=day)) for day in range(4))
    empty_workspace.add_fixes(fixes)
    first, second, third, _ = empty_workspace.visits()["visit"]
    empty_workspace.correct_visit(first, "pizzeria")
    empty_workspace.delete_visit(second)
    empty_workspace.correct_visit(third, None)
    assert empty_workspace.delete_visits(empty_workspace.visits().tail(1)) == 1
    empty_workspace.add_fixes(fixes)
    empty_workspace.add_fixes(Trace(start=LUNCH_TIME - from_minutes(20)).add_fix().add_stay(19).fixes)
    empty_workspace.add_places([build_place("new", 0)])
    visits = empty_workspace.visits()
    assert visits["source"].to_list() == ["corrected", "corrected"]
    assert (visits["place"][0], visits["time"][0]) == ("pizzeria", LUNCH_TIME - from_minutes(20))
    assert visits["place"][1].startswith("stay:")
    assert len(empty_workspace.stays()) == empty_workspace.info()["visits"] == 2


def test_a_correction_rejects_unknown_ids_and_other_users_private_places(empty_workspace):
    empty_workspace.add_fixes(pl.concat([build_lunch_fixes("ana"), build_lunch_fixes("bo")]))
    visits = empty_workspace.visits()
    for place in ("nowhere", visits["place"][1]):
        with pytest.raises(sojourn.InputError, match="There is no place"):
            empty_workspace.correct_visit(visits["visit"][0], place)
    with pytest.raises(sojourn.InputError, match="There is no visit"):
        empty_workspace.delete_visit("nothing")


def test_a_stay_with_a_check_in_is_not_counted_twice(empty_workspace):
    empty_workspace.add_fixes(build_lunch_fixes())
    check_in = [{"user": "ana", "time": LUNCH_TIME + from_minutes(3), **build_place("bistro", 30)}]
    empty_workspace.add_visits(check_in)
    assert (
        empty_workspace.visits()["place"].to_list()
        == empty_workspace.stays()["place"].to_list()
        == ["bistro"]
    )
    assert empty_workspace.delete_visits(check_in) == 1
    assert empty_workspace.visits().is_empty()


def test_a_distant_check_in_is_not_assigned_to_a_stay(empty_workspace):
    empty_workspace.add_fixes(build_lunch_fixes())
    empty_workspace.add_visits([{"user": "ana", "time": LUNCH_TIME + from_minutes(3), "place": "far"}])
    empty_workspace.add_places([build_place("far", 50_000)])
    assert empty_workspace.visits()["source"].to_list() == ["unmatched", None]


def test_adding_a_derived_visit_again_changes_nothing(empty_workspace):
    empty_workspace.add_fixes(build_lunch_fixes())
    before = empty_workspace.visits()
    assert empty_workspace.add_visits(before).visits == 0
    assert_frame_equal(empty_workspace.visits(), before)


def test_a_correction_to_a_personal_place_persists_after_importing_earlier_fixes(empty_workspace):
    empty_workspace.add_fixes(
        Trace().add_fix().add_stay(60).add_move(1000, 10).add_stay(30).add_move(120, 10).add_stay(30).fixes
    )
    empty_workspace.correct_visit(empty_workspace.visits()["visit"][2], empty_workspace.visits()["place"][0])
    empty_workspace.add_fixes(Trace(start=START - timedelta(days=3)).add_fix().add_stay(60).fixes)
    first, second, _, corrected = empty_workspace.visits()["place"]
    assert first == second == corrected


def test_the_correction_of_the_longer_stay_applies_when_two_stays_merge(empty_workspace):
    empty_workspace.add_places([build_place("b", 90)])
    empty_workspace.add_fixes(Trace().add_fix().add_stay(10).add_gap(21 * 60).add_stay(600).fixes)
    short_visit_id, long_visit_id = empty_workspace.visits()["visit"]
    empty_workspace.correct_visit(long_visit_id, "b")
    empty_workspace.delete_visit(short_visit_id)
    empty_workspace.add_fixes(Trace(start=START + from_minutes(600)).add_fix().fixes)
    assert empty_workspace.visits()["place"].to_list() == ["b"]


def test_closing_a_place_keeps_its_visits(empty_workspace):
    empty_workspace.add_places([build_place("bistro", 5)])
    empty_workspace.add_fixes(build_lunch_fixes())
    empty_workspace.add_places([build_place("other", 9000)], close_missing=True)
    empty_workspace.add_fixes(build_lunch_fixes(start=LUNCH_TIME + timedelta(days=1)))
    assert empty_workspace.visits()["place"][0] == "bistro"


def test_only_users_affected_by_an_import_are_recomputed(empty_workspace):
    totals = []

    @contextmanager
    def track_progress(label, total):
        totals.extend([total] * (label == DERIVATION_LABEL))
        yield lambda amount: None

    distant_fixes = build_lunch_fixes("far").with_columns(pl.col("lat") + 1)
    with sojourn.show_progress(track_progress):
        empty_workspace.add_fixes(
            pl.concat([build_lunch_fixes("ana"), build_lunch_fixes("bo"), distant_fixes])
        )
        empty_workspace.add_fixes(
            pl.concat([build_lunch_fixes("ana"), build_lunch_fixes("bo", LUNCH_TIME + timedelta(days=1))])
        )
        empty_workspace.add_places([build_place("bistro", 5)])
        empty_workspace.add_places([build_place("bistro", 5), build_place("remote", 90_000)])
    assert totals == [3, 1, 2]


@contextmanager
def run_during_derivation(action):
    """Run `action` once, after the fixes are stored and read but before their visits are written."""
    pending_actions = [action]

    def advance_progress(amount):
        with sojourn.show_progress(progress.discard_progress):
            while pending_actions:
                pending_actions.pop()()

    @contextmanager
    def track_progress(label, total):
        yield advance_progress if label == DERIVATION_LABEL else lambda amount: None

    with sojourn.show_progress(track_progress):
        yield


def test_visits_are_still_derived_after_an_interruption(empty_workspace, tmp_path):
    with pytest.raises(ZeroDivisionError), run_during_derivation(lambda: 1 / 0):
        empty_workspace.add_fixes(build_lunch_fixes())
    with sojourn.open(tmp_path / "empty") as reopened:
        reopened.add_friends([{"user": "bo", "friend": "cy"}])  # Any write finishes the derivation.
        assert len(reopened.visits()) == 1


def test_writes_from_another_process_during_derivation_are_not_lost(empty_workspace, tmp_path):
    with sojourn.open(tmp_path / "empty") as other_workspace:

        def write_concurrently():
            other_workspace.add_fixes(build_lunch_fixes(start=LUNCH_TIME + timedelta(days=1)))
            other_workspace.add_places([build_place("bistro", 5)])

        with run_during_derivation(write_concurrently):
            empty_workspace.add_fixes(build_lunch_fixes())
    assert empty_workspace.visits()["place"].to_list() == ["bistro", "bistro"]


def test_simulated_phones_give_their_true_places_homes_and_next_places(empty_workspace, phone_city, tmp_path):
    empty_workspace.add_places(phone_city.places)
    empty_workspace.add_fixes(phone_city.fixes)
    visits = empty_workspace.visits()
    assert len(visits) == pytest.approx(len(phone_city.stops), rel=0.1)
    assert_frame_equal(
        empty_workspace.stays()["user", "start", "end"],
        sojourn.detect_stays(phone_city.fixes)["user", "start", "end"],
    )
    assert visits.filter(label="home")["name", "source"].unique().rows() == [("Home", "unmatched")]
    assert visits.filter(label="work")["category"].mode().item() == "Office"
    assert visits.filter(label="home")["place"].n_unique() == 2
    empty_workspace.train()
    assert empty_workspace.next_places("phone-1", at="2025-01-27 21:45")["name"][0] == "Home"
    trips = empty_workspace.movement("phone-1").trips
    assert trips["destination"].to_list() == visits.filter(user="phone-1")["place"][1:].to_list()
    with closing(sqlite3.connect(tmp_path / "empty" / "sojourn.db")) as connection:
        assert connection.execute("SELECT sum(length(content)) FROM tracks").fetchone()[0] < 10 * len(
            phone_city.fixes
        )


@given(
    st.lists(
        st.tuples(st.integers(0, 200), st.sampled_from([None, 10, 90]), st.sampled_from([None, 1.0, 2.0]))
    )
)
def test_check_in_assignment_equals_brute_force(rows):
    stays = np.zeros(6, STAY_DTYPE)
    stays["start"] = np.arange(6) * 32 * MINUTE_US
    stays["end"], stays["lat"] = stays["start"] + 30 * MINUTE_US, [1, 1, 2, 1, 2, 2]
    check_ins = [
        CheckIn(
            minute * MINUTE_US, f"place-{check_in_index}", lat, lat and 0.0, minutes and minutes * MINUTE_US
        )
        for check_in_index, (minute, minutes, lat) in enumerate(sorted(rows, key=lambda row: row[0]))
    ]
    expected = {}
    for time, place, lat, _, duration in check_ins:
        for stay_index, (start, end, stay_lat) in enumerate(stays[["start", "end", "lat"]].tolist()):
            end_time = time + (duration or 0)
            has_enough_overlap = not duration or 2 * (min(end, end_time) - max(start, time)) >= min(
                end - start, duration
            )
            if (
                start - MAX_CHECK_IN_LEAD_TIME <= end_time
                and time <= end
                and has_enough_overlap
                and (lat in (None, stay_lat) or time == start)
            ):
                expected.setdefault(stay_index, place)
                if not duration:
                    break
    matches, _ = match_stays("ana", stays, [], check_ins, [])
    assert {
        stay_index: match.place for stay_index, match in enumerate(matches) if match.source == "check-in"
    } == expected
