"""Threads query one workspace concurrently, and see each write completely or not at all."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from polars.testing import assert_frame_equal
from serving import wait_until
from support import CENTRE, MONDAY, build_visits, run_on_progress_step

import sojourn
from sojourn.index.shared_index import IndexBusyError
from sojourn.recommenders.next_category.recommender import NextCategoryRecommender
from sojourn.recommenders.next_place.ranker import PlaceRanker
from sojourn.recommenders.pins.recommender import PinRecommender
from sojourn.storage import models

TIMEOUT_S = 120
ANONYMOUS_VISITS = build_visits(
    "x", ["venue-1", "shed", "venue-2"], category="Shed", lat=CENTRE[0], lon=CENTRE[1]
)
QUERIES = [
    lambda workspace: workspace.next_places("1"),
    lambda workspace: workspace.next_places(history=ANONYMOUS_VISITS),
    lambda workspace: workspace.next_services("1"),
    lambda workspace: workspace.pins("1", pinned_only=False),
]
SCORING_METHODS = [
    (PlaceRanker, "rank_places"),
    (NextCategoryRecommender, "score_categories"),
    (PinRecommender, "classify_candidates"),
]


@contextmanager
def call_before(callback, targets=SCORING_METHODS):
    """Call `callback` at the start of each (owner, function name) in `targets`."""

    def wrap_function(function):
        def wrapper(*arguments, **options):
            callback()
            return function(*arguments, **options)

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in targets:
            patch.setattr(owner, name, wrap_function(getattr(owner, name)))
        yield


@contextmanager
def pause_query(executor, query, targets=SCORING_METHODS):
    """Run `query` in `executor`, and keep it inside one of `targets` until the block ends."""
    paused, resumed = threading.Event(), threading.Event()

    def pause_first_call():
        if not paused.is_set():
            paused.set()
            assert resumed.wait(TIMEOUT_S)

    with call_before(pause_first_call, targets):
        future = executor.submit(query)
        try:
            assert paused.wait(TIMEOUT_S)
            yield future
        finally:
            resumed.set()


def test_threads_score_at_the_same_time(workspace):
    queries = [*QUERIES, QUERIES[0]]
    expected_tables = [query(workspace) for query in queries]
    barrier = threading.Barrier(len(queries), timeout=TIMEOUT_S)
    with call_before(barrier.wait), ThreadPoolExecutor(len(queries)) as executor:
        tables = list(executor.map(lambda query: query(workspace), queries))
    for table, expected in zip(tables, expected_tables, strict=True):
        assert_frame_equal(table, expected, check_exact=True)


def test_results_during_writes_equal_serial_results(workspace, tmp_path):
    batches = list(build_visits("1", [f"venue-{number}" for number in range(1, 13)]).iter_slices(2))
    workspace.backup(tmp_path / "serial")
    with sojourn.open(tmp_path / "serial") as serial:
        expected_results = [[query(serial).rows()] for query in QUERIES]
        for batch in batches:
            serial.add_visits(batch)
            for query, results in zip(QUERIES, expected_results, strict=True):
                results.append(query(serial).rows())

    def query_until_writes_end(query, expected):
        version, is_last = 0, False
        while not is_last:
            is_last = writer.done()
            version = expected.index(rows := query(workspace).rows(), version)  # Never an older version.
        assert rows == expected[-1]

    with ThreadPoolExecutor(1 + 2 * len(QUERIES)) as executor:
        writer = executor.submit(lambda: [workspace.add_visits(batch) for batch in batches])
        list(executor.map(query_until_writes_end, QUERIES * 2, expected_results * 2))
        writer.result()


def test_a_pending_update_waits_for_active_queries_and_blocks_new_ones(workspace):
    expected = workspace.next_places("1")
    with ThreadPoolExecutor(2) as executor:
        with pause_query(executor, lambda: workspace.next_places("1")) as active_query:
            assert workspace.next_place_rows("1", wait=False) == expected.to_dicts()
            old_status = workspace._database.get_status()
            workspace.add_visits(build_visits("1", ["venue-1"]))
            assert workspace.next_place_rows("1", wait=False) is None
            updating_query = executor.submit(workspace.next_places, "1")

            def is_reader_blocked():
                try:
                    with workspace._runtime.read_index(old_status, wait=False):
                        return False
                except IndexBusyError:
                    return True

            wait_until(is_reader_blocked, TIMEOUT_S)
            assert not updating_query.done()
        assert_frame_equal(active_query.result(), expected)
        assert not updating_query.result().equals(expected)


def test_loading_a_model_does_not_block_other_queries(workspace):
    workspace.next_places("1")
    with (
        ThreadPoolExecutor(1) as executor,
        pause_query(executor, lambda: workspace.pins("1"), [(models, "read_artifact")]),
    ):
        workspace.add_visits(build_visits("1", ["venue-1"]))
        workspace.next_places("1")
        assert workspace.last_query_time().time == MONDAY


def test_queries_do_not_modify_the_shared_index(workspace, tmp_path):
    def serialize_index():
        with workspace._runtime.read_index() as visit_index:
            return pickle.dumps(visit_index)

    def assert_index_unchanged():
        assert serialize_index() == expected

    workspace.add_visits(build_visits("new", ["new"], category="New"))
    expected = serialize_index()
    with call_before(assert_index_unchanged):
        for query in QUERIES:
            query(workspace)
    workspace.day("new")
    workspace.export("visits", tmp_path / "visits.csv")
    assert_index_unchanged()


@pytest.mark.parametrize("trigger", ["scoring", "anonymous scoring", "indexing"])
def test_a_callback_can_write_and_read_inside_a_query(workspace, trigger, monkeypatch):
    fixes = sojourn.simulate_city(people=0, phones=2, days=2, venues=80).fixes.filter(user="phone-2")
    query = QUERIES[trigger == "anonymous scoring"]
    with sojourn.open(workspace.name) as other_workspace:
        other_workspace.add_visits(build_visits("bo", ["venue-1"]))
        expected = query(other_workspace)
    monkeypatch.setattr("sojourn.storage.snapshots.is_snapshot_due", lambda _: True)
    results = []

    def write_and_read_once():
        if not results:
            results.append("started")
            workspace.add_fixes(fixes)
            results.extend([workspace.visits("phone-2"), query(workspace)])

    context = (
        run_on_progress_step("Indexing", write_and_read_once)
        if trigger == "indexing"
        else call_before(write_and_read_once)
    )
    with context:
        assert_frame_equal(query(workspace), expected, check_exact=True)
    assert len(results[1]) == len(sojourn.detect_stays(fixes))
    assert_frame_equal(results[2], query(workspace), check_exact=True)
