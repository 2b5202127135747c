"""After any sequence of changes, the visit index equals a direct count of the remaining rows."""

import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import sojourn
from sojourn.index.index_arrays import VISIT_DTYPE
from sojourn.index.index_updater import IndexUpdater, create_snapshot
from sojourn.index.visit_index import VisitIndex
from sojourn.index.vocabulary import compute_id_hashes
from sojourn.storage import snapshots
from sojourn.storage.database import Database

START = datetime(2024, 7, 5, tzinfo=UTC)
ZONES = {None: "UTC", (34.05, -118.24): "America/Los_Angeles", (35.68, 139.76): "Asia/Tokyo"}

ATTRIBUTE_STRATEGY = st.tuples(st.sampled_from(list(ZONES)), st.sampled_from([None, "Bar", "Gym"]))
VISIT_KEY_STRATEGY = st.tuples(st.sampled_from("abcd"), st.integers(0, 5), st.sampled_from("PQR"))
CHANGE_STRATEGY = st.one_of(
    st.tuples(
        st.just("add"), st.dictionaries(VISIT_KEY_STRATEGY, ATTRIBUTE_STRATEGY, min_size=1, max_size=8)
    ),
    st.tuples(st.just("delete"), st.lists(st.integers(0, 99), min_size=1, max_size=3)),
    st.tuples(st.just("list"), st.tuples(st.sampled_from("PQR"), ATTRIBUTE_STRATEGY)),
    st.tuples(st.just("snapshot"), st.none()),
    st.tuples(st.just("forget"), st.sampled_from("abc")),
)


def build_attribute_columns(position, category):
    return dict(zip(("lat", "lon"), position or (None, None), strict=True)) | {"category": category}


def build_visit_row(key, attributes=(None, None)):
    return {
        "user": key[0],
        "time": START + timedelta(hours=7 * key[1]),
        "place": key[2],
    } | build_attribute_columns(*attributes)


def compute_expected_attribute(place, field, stored_visits, catalogue_rows):
    """Return the latest catalogue value, or else the majority's. Visits map a key to (attributes, step)."""
    catalogue_values = [
        attributes[field] for name, attributes in catalogue_rows if name == place and attributes[field]
    ]
    votes = {
        user: (step, time, compute_id_hashes([user])[0], attributes[field])
        for (user, time, name), (attributes, step) in sorted(stored_visits.items(), reverse=True)
        if name == place and attributes[field]
    }
    vote_counts = Counter(vote[-1] for vote in votes.values())
    ranked_votes = sorted(votes.values(), key=lambda vote: (-vote_counts[vote[-1]], vote))
    return catalogue_values[-1] if catalogue_values else ranked_votes[0][-1] if ranked_votes else None


def describe_index(visit_index):
    """Describe the index by ids, since indices depend on insertion order."""
    users, places = visit_index.users.ids, [*visit_index.places.ids.ids, None]
    index_arrays = visit_index.index_arrays
    place_visits = {
        places[place]: [
            (time, users[user], places[origin], places[destination], *gaps)
            for time, user, origin, destination, *gaps in visit_index.place_visits[place].tolist()
        ]
        for place in range(len(places) - 1)
        if len(visit_index.place_visits[place])
    }
    category_counts = zip(visit_index.places.categories.ids, index_arrays.category_visit_counts, strict=False)
    return (
        place_visits,
        {name: str(visit_counts) for name, visit_counts in category_counts if visit_counts["visits"]},
        index_arrays.category_transitions.tobytes(),
        index_arrays.latest_time.tolist(),
    )


def assert_counts_match(visit_index, stored_visits, catalogue_rows):
    for place in {key[2] for key in stored_visits}:
        index = visit_index.places.ids.get_index(place)
        place_visit_keys = [key for key in stored_visits if key[2] == place]
        zone = ZoneInfo(ZONES[compute_expected_attribute(place, 0, stored_visits, catalogue_rows)])
        times = [build_visit_row(key)["time"].astimezone(zone) for key in place_visit_keys]
        visit_counts = visit_index.place_visit_counts[index]
        assert visit_index.places.get_category(index) == compute_expected_attribute(
            place, 1, stored_visits, catalogue_rows
        )
        assert (visit_counts["visits"], visit_counts["visitors"]) == (
            len(place_visit_keys),
            len({key[0] for key in place_visit_keys}),
        )
        assert visit_counts["residential"] == sum(not 6 <= time.hour < 22 for time in times)
        assert visit_counts["weekend"] == sum(time.weekday() >= 5 for time in times)
        assert +Counter(dict(enumerate(visit_counts["hours"]))) == Counter(time.hour for time in times)
    assert (
        visit_index.compute_summary()["visits"]
        == visit_index.place_visit_counts["visits"].sum()
        == len(stored_visits)
    )
    last_times = {
        key[0]: int(build_visit_row(key)["time"].timestamp()) * 10**6 for key in sorted(stored_visits)
    }
    assert visit_index.latest_time.tolist() == [*sorted(last_times.values(), reverse=True), 0, 0, 0][:3]


@settings(max_examples=60)
@given(st.lists(CHANGE_STRATEGY, min_size=2, max_size=8))
def test_any_order_of_changes_equals_a_rebuild(changes):
    stored_visits, catalogue_rows, erased_users = {}, [], set()
    with tempfile.TemporaryDirectory() as directory:
        with sojourn.open(Path(directory, "changed")) as workspace:
            database = Database(Path(directory, "changed"), create=False)
            updater = IndexUpdater(database)
            for step, (action, argument) in enumerate(changes):
                if action == "add":
                    workspace.add_visits([build_visit_row(*item) for item in argument.items()])
                    stored_visits = {
                        key: (value, step) for key, value in argument.items() if key[0] not in erased_users
                    } | stored_visits
                elif action == "delete" and stored_visits:
                    deleted_keys = {sorted(stored_visits)[index % len(stored_visits)] for index in argument}
                    assert workspace.delete_visits([build_visit_row(key) for key in deleted_keys]) == len(
                        deleted_keys
                    )
                    stored_visits = {
                        key: value for key, value in stored_visits.items() if key not in deleted_keys
                    }
                elif action == "list":
                    workspace.add_places([{"place": argument[0]} | build_attribute_columns(*argument[1])])
                    catalogue_rows.append(argument)
                elif action == "snapshot":
                    snapshots.save_snapshot(
                        database,
                        create_snapshot(updater.get_index(database.get_status()), database.get_status()),
                    )
                elif action == "forget":
                    if not any(key[0] == argument for key in stored_visits):
                        continue
                    workspace.forget(argument)
                    stored_visits, erased_users = (
                        {key: value for key, value in stored_visits.items() if key[0] != argument},
                        erased_users | {argument},
                    )
                assert_counts_match(updater.get_index(database.get_status()), stored_visits, catalogue_rows)
            updated, reopened = (
                describe_index(index_updater.get_index(database.get_status()))
                for index_updater in (updater, IndexUpdater(database))
            )
            database.close()

        with sojourn.open(Path(directory, "rebuilt")) as workspace:
            workspace.add_places(
                [
                    {"place": place} | build_attribute_columns(*attributes)
                    for place, attributes in catalogue_rows
                ]
            )
            for step in sorted({step for _, step in stored_visits.values()}):
                workspace.add_visits(
                    [
                        build_visit_row(key, value)
                        for key, (value, added_step) in stored_visits.items()
                        if added_step == step
                    ]
                )
            database = Database(Path(directory, "rebuilt"), create=False)
            assert (
                updated == reopened == describe_index(IndexUpdater(database).get_index(database.get_status()))
            )
            database.close()


def test_visits_with_equal_times_are_sorted_by_id_hashes():
    rng, visit_index = np.random.default_rng(0), VisitIndex()
    users, places = (
        visit_index.get_or_add_user_indices(list("abcdefghijklmnopqrst")),
        visit_index.places.get_or_add_indices(list("PQRSTUVWXYZ")),
    )
    visits = np.zeros(900, VISIT_DTYPE)
    visits["user"], visits["place"] = rng.choice(users, 900), rng.choice(places, 900)
    visits["time"] = rng.zipf(1.5, 900) % 1000 * 10**9
    visit_index.replace_visits(users[:0], np.zeros(0, np.int64), visits)
    place_id_hashes = visit_index.places.records["id_hash"]
    assert visit_index.get_visit_log()[["time", "user", "place"]].tolist() == sorted(
        set(visits[["time", "user", "place"]].tolist()),
        key=lambda visit: (visit[0], visit_index.user_id_hashes[visit[1]], place_id_hashes[visit[2]]),
    )
