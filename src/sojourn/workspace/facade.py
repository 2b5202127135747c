"""The public API of a workspace, which delegates to one module per use case."""

import threading
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Self, Unpack, cast

import polars as pl

from sojourn import timeline
from sojourn.core import local_time, tables
from sojourn.core.data_version import DataVersion
from sojourn.core.errors import InputError
from sojourn.core.keywords import validate_keywords, validate_keywords_with
from sojourn.core.query_time import QueryTime
from sojourn.execution.executors import ClusterTarget, ThreadExecutor
from sojourn.execution.partitioned_table import Parts
from sojourn.execution.shuffle import Shuffle, open_shuffle
from sojourn.io.options import ReadConfig, ReadOptions
from sojourn.io.reading import Data, read_sources
from sojourn.io.sources import SourcePath
from sojourn.io.table_validation import validate_frame
from sojourn.mobility.movement import Movement
from sojourn.recommenders.next_category.options import ServiceOptions
from sojourn.recommenders.next_category.request import NextCategoryRequest
from sojourn.recommenders.next_place.options import NextOptions
from sojourn.recommenders.next_place.request import NextPlaceRequest
from sojourn.recommenders.pins.options import PinOptions
from sojourn.recommenders.pins.profile import HOME_RESOLUTION, Profile, compute_profile
from sojourn.recommenders.pins.request import PinRequest
from sojourn.recommenders.pins.viewport import BoundingBox
from sojourn.recommenders.registry import get_task_spec, list_setting_names
from sojourn.storage import models, queries
from sojourn.storage.api_keys import Keys
from sojourn.storage.backend import WorkspaceLocation
from sojourn.storage.backup import create_backup
from sojourn.storage.data_version import read_data_version
from sojourn.storage.database import Database
from sojourn.storage.models import ModelVersion
from sojourn.workspace import erasure, exports, ingestion, next_place_serving, pin_serving, training
from sojourn.workspace.category_serving import NextCategoryService, list_category_patterns
from sojourn.workspace.import_batch import Imported
from sojourn.workspace.queries import lookup, movements
from sojourn.workspace.queries.days import Day, read_user_day
from sojourn.workspace.runtime import WorkspaceRuntime
from sojourn.workspace.training import DateLike, Training
lazy from sojourn.evaluation.registry import EVALUATORS_BY_TASK, get_option_names
lazy from sojourn.evaluation.splits import SplitOptions, build_split
lazy from sojourn.timeseries.activity.events import ActivityOptions, Events, build_events_from_index

TimestampLike = datetime | str | None


@validate_keywords
class Workspace:
    """The data and models in one directory or PostgreSQL database.

    Threads can share an instance, and several processes can open the same location. The examples of the
    methods use the simulated city that `sojourn demo` creates.

    Args:
        location: A directory or a postgresql:// URL.
        create: Whether to create a workspace that does not exist.
        timezone: The zone of places without coordinates, such as `Europe/Paris`.

    Raises:
        InputError: `timezone` is unknown.
        WorkspaceError: The workspace cannot be opened, or is absent and `create` is False.
    """

    def __init__(
        self, location: WorkspaceLocation, *, create: bool = True, timezone: str | None = None
    ) -> None:
        if timezone:
            local_time.get_timezone(timezone)  # Rejects an unknown zone before a workspace is created.
        self._database = Database(location, create=create)
        self._runtime = WorkspaceRuntime(self._database)
        self._category_service = NextCategoryService(self._runtime)
        self._last_query = threading.local()
        self.name, self.is_remote = self._database.backend.name, self._database.backend.is_remote
        self.keys = Keys(self._database)
        self.maintenance = self._runtime.maintenance
        self.retention = self.maintenance.retention
        if self._database.was_upgraded:
            self.maintenance.save_snapshot()
        if timezone:
            ingestion.set_timezone(self._runtime, timezone)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database connections. Leaving a `with` block also closes them.

        Example:
            >>> sojourn.open("city").close()
        """
        self._runtime.close()

    def import_files(
        self,
        *sources: SourcePath | Iterable[SourcePath],
        close_missing: bool = False,
        cluster: ClusterTarget = None,
        **options: Unpack[ReadOptions],
    ) -> Imported:
        """Import files atomically. Importing the same rows again changes nothing.

        Args:
            *sources: Files, directories, archives or patterns, or `-` for standard input.
            close_missing: Whether the files list the complete catalogue. If so, absent catalogue places are
                closed.
            cluster: A Dask scheduler to run on. By default, the work runs in this process.
            **options: How to read the input.

        Returns:
            The counts of new rows, and a report of the rejected ones.

        Raises:
            InputError: A file cannot be read, or an option is invalid.
            ClusterError: The cluster is unreachable or fails.

        Example:
            >>> summary = workspace.import_files("checkins.csv", timezone="Europe/Madrid")
        """
        with (
            timeline.open_timeline_executor(cluster) as executor,
            open_shuffle(ThreadExecutor(), "user_week") as spool,
        ):
            data = read_sources(spool, sources, ReadConfig(**options))
            zone = options.get("timezone")
            return self.add(data, spool=spool, close_missing=close_missing, timezone=zone, cluster=executor)

    def add(
        self,
        data: Data,
        *,
        close_missing: bool = False,
        timezone: str | None = None,
        spool: Shuffle | None = None,
        cluster: ClusterTarget = None,
    ) -> Imported:
        """Add the tables that `sojourn.read` or `sojourn.simulate_city` returned.

        Args:
            data: The tables.
            close_missing: Whether `data` lists the complete catalogue. If so, absent catalogue places are
                closed.
            timezone: Becomes the workspace's zone, unless it already has one.
            spool: Fixes that the reader has written to disk instead of `data`.
            cluster: A Dask scheduler to run on. By default, the work runs in this process.

        Returns:
            The counts of new rows, and a report of the rejected ones.

        Raises:
            InputError: `data` contains a table that a workspace does not store.

        Example:
            >>> summary = workspace.add(sojourn.read("checkins.csv"))
        """
        return ingestion.add_data(
            self._runtime, data, spool, cluster, close_missing=close_missing, timezone=timezone
        )

    def add_visits(self, visits: Any, **options: Unpack[ReadOptions]) -> Imported:
        """Add visits. They affect the next query, whatever their dates.

        Args:
            visits: The columns `user`, `place` and `time`, as a Polars or pandas frame, a dictionary of
                columns, or a list of rows.
            **options: How to read the input.

        Returns:
            The counts of new rows, and a report of the rejected ones.

        Raises:
            InputError: A required column is missing, or most rows are invalid.

        Example:
            >>> visit = {"user": "1", "place": "venue-1", "time": "2025-03-31T08:30Z"}
            >>> workspace.add_visits([visit]).visits
            1
        """
        return ingestion.add_frame(self._runtime, visits, tables.VISITS, options)

    def add_own_visits(self, visits: Any) -> Imported:
        """Add visits that one user reports, without trusting their place attributes.

        They change neither a public place nor another user's private place. An id that is neither public nor
        already visited by the user creates a private place.

        Args:
            visits: As for `add_visits`.

        Returns:
            The counts of new rows, and a report of the rejected ones.

        Raises:
            InputError: The table is invalid, or contains several users.

        Example:
            >>> visit = {"user": "1", "place": "allotment", "time": "2025-03-31T10:00Z"}
            >>> workspace.add_own_visits([visit]).visits
            1
        """
        return ingestion.add_own_visits(self._runtime, visits)

    def add_fixes(self, fixes: Any, **options: Unpack[ReadOptions]) -> Imported:
        """Add GPS fixes, and derive their users' stays and visits again.

        Args:
            fixes: A table with the columns `user`, `time`, `lat` and `lon`.
            **options: How to read the input.

        Returns:
            The counts of new rows, and a report of the rejected ones.

        Raises:
            InputError: A required column is missing, or most rows are invalid.

        Example:
            >>> fix = {"user": "ana", "time": "2025-03-31T08:30Z", "lat": 39.47, "lon": -0.40}
            >>> workspace.add_fixes([fix]).fixes
            1
        """
        return ingestion.add_frame(self._runtime, fixes, tables.FIXES, options)

    def add_places(
        self, places: Any, *, close_missing: bool = False, **options: Unpack[ReadOptions]
    ) -> Imported:
        """Add or update catalogue places.

        Args:
            places: A table with the column `place`, and optional attributes such as `name`.
            close_missing: Whether `places` is the complete catalogue. If so, absent catalogue places are
                closed.
            **options: How to read the input.

        Returns:
            The counts of new rows, and a report of the rejected ones.

        Raises:
            InputError: A required column is missing, or most rows are invalid.

        Example:
            >>> workspace.add_places([{"place": "pier", "name": "North Pier"}]).places
            1
        """
        return ingestion.add_frame(self._runtime, places, tables.PLACES, options, close_missing)

    def add_friends(self, friends: Any, **options: Unpack[ReadOptions]) -> Imported:
        """Add friendships, which are symmetric.

        Args:
            friends: A table with the columns `user` and `friend`.
            **options: How to read the input.

        Returns:
            The counts of new rows, and a report of the rejected ones.

        Raises:
            InputError: A required column is missing, or most rows are invalid.

        Example:
            >>> workspace.add_friends([{"user": "1", "friend": "ana"}]).friendships
            1
        """
        return ingestion.add_frame(self._runtime, friends, tables.FRIENDS, options)

    def delete_visits(self, visits: Any, **options: Unpack[ReadOptions]) -> int:
        """Delete the visits that match on user, place, time and kind.

        Args:
            visits: As for `add_visits`.
            **options: How to read the input.

        Returns:
            The number of deleted visits.

        Raises:
            InputError: A required column is missing, or most rows are invalid.

        Example:
            >>> workspace.delete_visits([{"user": "1", "place": "venue-1", "time": "2025-03-31T08:30Z"}])
            1
        """
        return ingestion.delete_visits(self._runtime, validate_frame(visits, tables.VISITS, options)[0])

    def correct_visit(self, visit: str, place: str | None, *, user: str | None = None) -> None:
        """Set the place of a visit that was derived from fixes. Later imports keep the correction.

        Args:
            visit: The visit's id, from `visits`.
            place: The id of the correct place, or None for no catalogue place.
            user: If given, the visit must belong to this user.

        Raises:
            InputError: The visit does not exist, or the place is not visible to its user.

        Example:
            >>> visit = workspace.visits("phone-1")["visit"][0]
            >>> workspace.correct_visit(visit, "venue-1")
        """
        ingestion.correct_visit(
            self._runtime, visit, "" if place is None else str(place), _normalize_user_id(user)
        )

    def delete_visit(self, visit: str, *, user: str | None = None) -> None:
        """Permanently delete a visit that was derived from fixes.

        Args:
            visit: The visit's id, from `visits`.
            user: If given, the visit must belong to this user.

        Raises:
            InputError: The visit does not exist.

        Example:
            >>> workspace.delete_visit(workspace.visits("phone-1")["visit"][0])
        """
        ingestion.correct_visit(self._runtime, visit, None, _normalize_user_id(user))

    def forget(self, user: str) -> bool:
        """Permanently erase a user's data, including that in models and running servers.

        Args:
            user: The user's id.

        Returns:
            False if the user was already erased and has no data since, and otherwise True.

        Raises:
            InputError: The user is unknown.

        Example:
            >>> workspace.forget("2")
            True
        """
        return erasure.erase_user(self._database, str(user))

    def lift_tombstone(self, user: str) -> None:
        """Allow an erased user's past rows, private places and friendships to be imported again.

        Args:
            user: The user's id.

        Raises:
            InputError: The user was not erased.

        Example:
            >>> workspace.lift_tombstone("2")
        """
        erasure.lift_tombstone(self._database, str(user))

    def backup(self, destination: WorkspaceLocation) -> str:
        """Create a consistent copy of the workspace.

        Args:
            destination: A directory or a postgresql:// URL.

        Returns:
            The copy's name.

        Raises:
            InputError: `destination` already contains a workspace.

        Example:
            >>> name = workspace.backup("city-backup")
        """
        return create_backup(self._database, destination)

    def users(self, search: str = "") -> pl.DataFrame:
        """List the users: the best matches of `search` first, and then the most active.

        Args:
            search: Text that the id must contain, ignoring case.

        Returns:
            One row per user.

        Example:
            >>> workspace.users("phone").columns
            ['user', 'visits', 'views', 'last_visit']
        """
        with self._database.begin_read() as connection:
            tracked_users = queries.list_tracked_users(connection)
        with self._runtime.read_index() as index:
            return lookup.search_users(index, tracked_users, search)

    def knows(self, user: str) -> bool:
        """Check whether the workspace contains a user.

        Args:
            user: The user's id.

        Returns:
            Whether the user has a visit, fix or friendship.

        Example:
            >>> workspace.knows("1")
            True
        """
        with self._database.begin_read() as connection:
            return queries.has_user(connection, str(user))

    def places(self, *, bbox: Any = None, limit: int | None = None) -> pl.DataFrame:
        """List the open public places, by descending number of visitors.

        Args:
            bbox: The bounding box, as west, south, east and north.
            limit: The maximum number of places.

        Returns:
            One row per place.

        Raises:
            InputError: `bbox` is invalid.

        Example:
            >>> len(workspace.places(bbox=(-0.5, 39.4, -0.3, 39.5), limit=5))
            5
        """
        with self._runtime.read_index() as index:
            return lookup.list_public_places(
                index, None if bbox is None else BoundingBox.parse_bbox(bbox), limit
            )

    def day(self, user: str, day: DateLike = None) -> Day:
        """Return a user's timeline for one local day.

        Args:
            user: The user's id.
            day: The date. By default, the user's latest day with data.

        Returns:
            The visits, stays and track of that day.

        Raises:
            InputError: `day` is not a date.

        Example:
            >>> stays = workspace.day("phone-1", "2025-01-08").stays
        """
        return read_user_day(self._runtime, str(user), day)

    def visits(
        self, user: str | None = None, *, resolution: int = movements.REGION_RESOLUTION
    ) -> pl.DataFrame:
        """List visits.

        Args:
            user: The user's id. By default, all users.
            resolution: The H3 resolution of the column `region`.

        Returns:
            One row per visit, with the place's category and region.

        Raises:
            InputError: `resolution` is invalid.

        Example:
            >>> visits = workspace.visits("1")
        """
        return movements.query_visits(self._runtime, _normalize_user_id(user), resolution)

    def stays(self, user: str | None = None) -> pl.DataFrame:
        """List stays.

        Args:
            user: The user's id. By default, all users.

        Returns:
            One row per stay, with its visit and place.

        Example:
            >>> stays = workspace.stays("phone-1")
        """
        return movements.query_stays(self._runtime, _normalize_user_id(user))

    def movement(self, user: str | None = None) -> Movement:
        """Return the stays, the trips between them, and the tracked hours of each day.

        Args:
            user: The user's id. By default, all users.

        Returns:
            The tables `stays`, `trips` and `days`.

        Example:
            >>> trips = workspace.movement("phone-1").trips
        """
        return movements.query_movement(self._runtime, _normalize_user_id(user))

    def export(self, table: str, path: SourcePath, *, user: str | None = None) -> int:
        """Write a table to a file.

        Args:
            table: One of visits, fixes, places, friends, corrections, stays, trips, days, feedback and
                hidden_pins.
            path: A .parquet, .csv, .geojson or .geoparquet file.
            user: The user's id. By default, all users.

        Returns:
            The number of rows.

        Raises:
            InputError: The table or user is unknown, or `path` cannot be written.

        Example:
            >>> row_count = workspace.export("visits", "visits.parquet", user="1")
        """
        return exports.export_table(self._runtime, table, Path(path), _normalize_user_id(user))

    @validate_keywords_with(list_setting_names)
    def train(
        self,
        task: str | None = None,
        *,
        model: str | None = None,
        activate: bool = False,
        as_of: DateLike = None,
        seed: int = 0,
        device: str | None = None,
        settings: Mapping[str, Any] | None = None,
        **more_settings: Any,
    ) -> Training:
        """Train and store a new model version.

        Args:
            task: `next`, `services` or `pins`. By default, all tasks that the data supports.
            model: The model's name. By default, the task's best model.
            activate: Activate the version even if it is a different model, a fallback or backdated.
            as_of: Train on the local days before this date.
            seed: The random seed.
            device: `cpu` or `cuda`, for neural models. By default, `cuda` if it is available.
            settings: The model's settings by name.
            **more_settings: Further settings as keywords, such as `window=28`.

        Returns:
            The new versions, and the skipped tasks with the reasons.

        Raises:
            InputError: The task, the model or a setting is invalid.
            TooLittleDataError: The data cannot support the requested task.

        Example:
            >>> workspace.train("next", model="markov").models[0].model
            'markov'
        """
        training_options = {"seed": seed, "device": device, "settings": {**(settings or {}), **more_settings}}
        self.maintenance.run_maintenance()
        return training.train_models(
            self._database,
            self._runtime.copy_index(),
            task,
            model,
            as_of,
            activate,
            self._runtime.read_index,
            **training_options,
        )

    def models(self) -> list[ModelVersion]:
        """List the model versions.

        Returns:
            All versions of all tasks, the oldest first.

        Example:
            >>> workspace.models()[0].version
            1
        """
        with self._database.begin_read() as connection:
            return models.list_versions(connection)

    def last_model(self) -> ModelVersion:
        """Return the model version that served this thread's last query.

        Returns:
            The version.

        Raises:
            InputError: This thread has made no query.

        Example:
            >>> places = workspace.next_places("1")
            >>> workspace.last_model().task
            'next'
        """
        return self._runtime.active_models.get_last_used_version()

    def last_query_time(self) -> QueryTime:
        """Return the time that this thread's last single-user query was computed for.

        Returns:
            The time and its source.

        Raises:
            InputError: This thread has made no single-user query.

        Example:
            >>> places = workspace.next_places("1", at="2025-04-01 08:15")
            >>> workspace.last_query_time().source
            'request'
        """
        if not hasattr(self._last_query, "time"):
            raise InputError("This thread has made no single-user query yet.")
        return cast(QueryTime, self._last_query.time)

    def activate(self, version: int) -> ModelVersion:
        """Make a model version the active one of its task, in running servers too.

        Args:
            version: The version number, from `models`.

        Returns:
            The activated version.

        Raises:
            InputError: The version does not exist.
            WorkspaceError: The version cannot be loaded.

        Example:
            >>> workspace.activate(workspace.models()[-1].version).active
            True
        """
        return training.activate_model(self._database, version)

    def roll_back(self, task: str = "next") -> ModelVersion:
        """Activate the version that was trained before the active one.

        Args:
            task: `next`, `services` or `pins`.

        Returns:
            The activated version.

        Raises:
            InputError: The task is unknown, or has no earlier version.
            WorkspaceError: The version cannot be loaded.

        Example:
            >>> workspace.roll_back("next").active
            True
        """
        get_task_spec(task)
        with self._database.begin_read() as connection:
            version = models.get_previous_version(connection, task)
        return self.activate(version)

    def next_places(
        self,
        user: str | None = None,
        *,
        history: Any = None,
        timezone: str | None = None,
        **options: Unpack[NextOptions],
    ) -> pl.DataFrame:
        """Recommend a user's next places.

        Args:
            user: The user's id. An unknown or omitted user gets cold-start recommendations.
            history: A table with the visits of an anonymous user, instead of `user`. It is not stored.
            timezone: The zone of the times in `history` that have none.
            **options: The time, position and filters of the query.

        Returns:
            One row per place, with its `probability` and `reason`, the most probable first.

        Raises:
            InputError: An option is invalid, or both `user` and `history` are given.
            NotTrainedError: No model is trained for the task `next`.

        Example:
            >>> workspace.next_places("1", at="2025-04-01 08:15", k=3).columns
            ['place', 'name', 'category', 'lat', 'lon', 'probability', 'reason']
        """
        request = NextPlaceRequest(**options)
        if user is not None and history is not None:
            raise InputError("Pass `user` or `history`, not both.", "history")
        if history is not None:
            history = validate_frame(history, tables.VISITS, {"user": "guest", "timezone": timezone})[0]
        table, self._last_query.time = next_place_serving.recommend_places(
            self._runtime, _normalize_user_id(user), history, request
        )
        return table

    def next_place_rows(
        self, user: str, *, wait: bool = True, **options: Unpack[NextOptions]
    ) -> list[dict[str, Any]] | None:
        """Recommend a user's next places as dictionaries, which is faster than building a frame.

        Args:
            user: The user's id.
            wait: Whether the query may block, update the visit index or load a model.
            **options: The time, position and filters of the query.

        Returns:
            The rows of `next_places`, or None if `wait` is False and the query would have to wait.

        Raises:
            InputError: An option is invalid.
            NotTrainedError: No model is trained for the task `next`.

        Example:
            >>> len(workspace.next_place_rows("1", k=3))
            3
        """
        request = NextPlaceRequest(**options)
        result = next_place_serving.recommend_rows(self._runtime, str(user), request, wait=wait)
        if result is None:
            return None
        rows, self._last_query.time = result
        return rows

    def next_places_for_all(
        self, *, cluster: ClusterTarget = None, **options: Unpack[NextOptions]
    ) -> pl.DataFrame:
        """Recommend next places for every user who has a visit.

        Args:
            cluster: A Dask scheduler to run on. By default, the work runs in this process.
            **options: The time, position and filters of the query.

        Returns:
            The columns `user` and `rank`, followed by those of `next_places`.

        Raises:
            InputError: An option is invalid.
            NotTrainedError: No model is trained for the task `next`.

        Example:
            >>> workspace.next_places_for_all(k=1).columns[:3]
            ['user', 'rank', 'place']
        """
        return pl.concat(self.next_places_in_parts(cluster=cluster, **options))

    def next_places_in_parts(self, *, cluster: ClusterTarget = None, **options: Unpack[NextOptions]) -> Parts:
        """Recommend next places for every user, one partition at a time.

        Args:
            cluster: A Dask scheduler to run on. By default, the work runs in this process.
            **options: The time, position and filters of the query.

        Returns:
            The rows of `next_places_for_all`, as a lazy stream of frames. No user's rows span two frames.

        Raises:
            InputError: An option is invalid.
            NotTrainedError: No model is trained for the task `next`.

        Example:
            >>> row_count = workspace.next_places_in_parts(k=3).write("next-places.parquet")
        """
        return next_place_serving.recommend_for_all(self._runtime, NextPlaceRequest(**options), cluster)

    def next_services(
        self, user: str | None = None, *, record: bool = False, **options: Unpack[ServiceOptions]
    ) -> pl.DataFrame:
        """Recommend the categories of a user's next visit.

        Args:
            user: The user's id. An unknown or omitted user gets cold-start recommendations.
            record: Record that the categories were shown to the user.
            **options: The time, position and filters of the query.

        Returns:
            One row per category, with its `probability`, `reason` and best `places`.

        Raises:
            InputError: An option is invalid, or `record` is set without `user`.
            NotTrainedError: No model is trained for the task `services`.

        Example:
            >>> len(workspace.next_services("1", k=2))
            2
        """
        table, self._last_query.time = self._category_service.recommend_categories(
            _normalize_user_id(user), NextCategoryRequest(**options), record
        )
        return table

    def give_feedback(self, user: str, category: str, *, accepted: bool, at: TimestampLike = None) -> None:
        """Record feedback on a recommended category. It affects the user's next query.

        Args:
            user: The user's id.
            category: The category's name.
            accepted: True if the user accepted the category, and False if they dismissed it.
            at: The time of the feedback. By default, the current time.

        Raises:
            InputError: A category is unknown, or a time is invalid or over a day in the future.
            NotTrainedError: No model is trained for the task `services`.

        Example:
            >>> workspace.give_feedback("1", "Bar", accepted=False)
        """
        self.add_feedback([(user, category, accepted, at)])

    def add_feedback(self, rows: Iterable[tuple[str, str, bool, TimestampLike]]) -> None:
        """Record several rows of feedback atomically.

        Args:
            rows: Tuples of `user`, `category`, `accepted` and `at`, as for `give_feedback`.

        Raises:
            InputError: A category is unknown, or a time is invalid or over a day in the future.
            NotTrainedError: No model is trained for the task `services`.

        Example:
            >>> workspace.add_feedback([("1", "Bar", True, None), ("3", "Bar", False, None)])
        """
        self._category_service.add_feedback(
            (_normalize_user_id(user), category, bool(accepted), NextPlaceRequest(at=at))
            for user, category, accepted, at in rows
        )

    def congenial_users(self, user: str, *, k: int = 10) -> pl.DataFrame:
        """List the users who are most similar to a user.

        The result contains other users' ids, so show it only to the operator.

        Args:
            user: The user's id.
            k: The maximum number of users.

        Returns:
            One row per similar user.

        Raises:
            InputError: The user is unknown, or the active `services` model is neither `ranker` nor
                `congenial`.
            NotTrainedError: No model is trained for the task `services`.

        Example:
            >>> similar_users = workspace.congenial_users("1", k=5)
        """
        return self._category_service.find_similar_users(str(user)).head(NextPlaceRequest(k=k).k)

    def service_patterns(self, user: str) -> pl.DataFrame:
        """List the sequences of three categories that a user has visited more than three times.

        Args:
            user: The user's id.

        Returns:
            One row per sequence, the most frequent first.

        Raises:
            InputError: The user is unknown.

        Example:
            >>> patterns = workspace.service_patterns("1")
        """
        with self._runtime.read_index() as index:
            return list_category_patterns(index, str(user))

    def pins(
        self,
        user: str | None = None,
        as_of: DateLike = None,
        pinned_only: bool = True,
        *,
        cluster: ClusterTarget = None,
        **options: Unpack[PinOptions],
    ) -> pl.DataFrame:
        """Recommend the places to pin on a user's map.

        Args:
            user: The user's id. By default, all users.
            as_of: Use the local days before this date. By default, all days. The value "auto" is tomorrow if
                the workspace is live.
            pinned_only: If False, return all candidates, and ignore `limit` and `zoom`.
            cluster: A Dask scheduler to run on. By default, the work runs in this process.
            **options: The limit, viewport and damping.

        Returns:
            One row per user and place, with its `rank`, `probability` and `reason`.

        Raises:
            InputError: An option is invalid, or both `user` and `cluster` are given.
            NotTrainedError: No model is trained for the task `pins`.

        Example:
            >>> pins = workspace.pins("1", limit=5, zoom=14)
        """
        return pl.concat(self.pins_in_parts(user, as_of, pinned_only, cluster=cluster, **options))

    def pins_in_parts(
        self,
        user: str | None = None,
        as_of: DateLike = None,
        pinned_only: bool = True,
        *,
        cluster: ClusterTarget = None,
        **options: Unpack[PinOptions],
    ) -> Parts:
        """Recommend pins one partition at a time.

        Args:
            user: The user's id. By default, all users.
            as_of: Use the local days before this date. By default, all days. The value "auto" is tomorrow if
                the workspace is live.
            pinned_only: If False, return all candidates, and ignore `limit` and `zoom`.
            cluster: A Dask scheduler to run on. By default, the work runs in this process.
            **options: The limit, viewport and damping.

        Returns:
            The rows of `pins`, as a lazy stream of frames. No user's rows span two frames.

        Raises:
            InputError: An option is invalid, or both `user` and `cluster` are given.
            NotTrainedError: No model is trained for the task `pins`.

        Example:
            >>> row_count = workspace.pins_in_parts().write("pins.parquet")
        """
        request = PinRequest(pinned_only, **options)
        if user is not None and cluster is not None:
            raise InputError(
                "`cluster` applies only to the pins of all users. Omit `user` or `cluster`.", "cluster"
            )
        parts, query_time = pin_serving.compute_pins(
            self._runtime, _normalize_user_id(user), as_of, request, cluster
        )
        if query_time is not None:
            self._last_query.time = query_time
        return parts

    def hide_pin(self, user: str, place: str, *, hidden: bool = True) -> None:
        """Exclude a place from a user's pins.

        Args:
            user: The user's id.
            place: The place's id.
            hidden: If False, allow the pin again.

        Raises:
            InputError: The user has neither visited nor viewed the place.

        Example:
            >>> workspace.hide_pin("1", "home-1")
        """
        pin_serving.update_hidden_pin(self._runtime, str(user), str(place), hidden)

    def profile(
        self, user: str | None = None, as_of: DateLike = None, *, resolution: int = HOME_RESOLUTION
    ) -> Profile:
        """Compute home areas, and short-term and long-term interests. No trained model is needed.

        Args:
            user: The user's id. By default, all users.
            as_of: Use the local days before this date. By default, all days.
            resolution: The H3 resolution of the home area.

        Returns:
            The tables `homes` and `interests`.

        Raises:
            InputError: `as_of` or `resolution` is invalid.

        Example:
            >>> homes, interests = workspace.profile("1")
        """
        with self._runtime.read_index() as index:
            return compute_profile(
                pin_serving.build_pin_inputs(index, _normalize_user_id(user), as_of, []), resolution
            )

    @validate_keywords_with(lambda: get_option_names())  # The lambda keeps the import lazy.
    def evaluate(self, task: str = "next", **options: Any) -> Any:
        """Train models without storing them, and score them on held-out data.

        Args:
            task: `next`, `services` or `pins`.
            **options: The task's evaluation options.

        Returns:
            An `Evaluation`, `ServicesEvaluation` or `PinsEvaluation`.

        Raises:
            InputError: The task or an option is invalid.
            TooLittleDataError: The data is insufficient for training or testing.

        Example:
            >>> metrics = workspace.evaluate("next", models=["markov"], max_targets=100).metrics
        """
        get_task_spec(task)
        return EVALUATORS_BY_TASK[task](self._runtime.copy_index(), **options)

    def split(self, **options: Unpack[SplitOptions]) -> pl.DataFrame:
        """Split the visits as `evaluate` does with the same options.

        Args:
            **options: How to filter and split the visits.

        Returns:
            One row per visit. The column `target` marks the visits to predict.

        Raises:
            InputError: An option is invalid.
            TooLittleDataError: The data is insufficient for the split.

        Example:
            >>> targets = workspace.split(split="last").filter("target")
        """
        index = self._runtime.copy_index()
        return build_split(index, **options).to_table(index)

    def activity(self, **options: Unpack[ActivityOptions]) -> pl.DataFrame:
        """Count visits per time step by area, place or category.

        Args:
            **options: The nodes, step and period.

        Returns:
            A series with one row per node and step.

        Raises:
            InputError: An option is invalid.
            TooLittleDataError: No node has enough users.

        Example:
            >>> workspace.activity(by="category", every="1d").columns
            ['node', 'time', 'value']
        """
        return self.events().activity(**options)

    def events(self) -> Events:
        """Return the visits that aggregates may count.

        Returns:
            The events, from which series, graphs and rules are built.

        Example:
            >>> edges = workspace.events().edges("flow", by="category")
        """
        return build_events_from_index(self._runtime.copy_index())

    def version(self) -> tuple[int, int]:
        """Return counters that change whenever the data changes.

        Returns:
            The number of erasures and the number of writes.

        Example:
            >>> erasure_count, write_count = workspace.version()
        """
        status = self._database.get_status()
        return status.erasures, status.sequence

    def get_data_version(self) -> DataVersion:
        """Return the counters by which a cached result is compared with the current data."""
        return read_data_version(self._database)

    def info(self) -> dict[str, Any]:
        """Summarise the contents of the workspace.

        Returns:
            The row counts and the dates of the first and last visits, by name.

        Example:
            >>> visit_count = workspace.info()["visits"]
        """
        with self._runtime.read_index() as index, self._database.begin_read() as connection:
            return index.compute_summary() | queries.count_fixes_and_stays(connection)


def _normalize_user_id(user: object) -> str | None:
    return None if user is None else str(user)
