"""Connections, transactions and migrations of a workspace's database."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Connection, PoolProxiedConnection, inspect, select
from sqlalchemy.exc import DBAPIError

from sojourn.core.errors import (
    DatabaseError,
    InputError,
    NoWorkspaceError,
    WorkspaceError,
    WorkspaceExistsError,
)
from sojourn.storage import schema
from sojourn.storage.backend import Backend, WorkspaceLocation

_MIGRATION_LOCK = threading.Lock()  # Alembic keeps its connection in module-level state.
_MALFORMED_URL_PATTERN = re.compile(r"^postgres(ql)?(\+\w+)?:|(^|\s)(host|dbname|password)=", re.IGNORECASE)


class DatabaseStatus(NamedTuple):
    sequence: int  # The sequence number of the last published batch.
    activations: int
    feedback: int  # The number of changes to stored impressions.
    revocations: int
    erasures: int
    rows_written: int
    rows_in_snapshot: int
    timezone: str | None


_STATUS_QUERY = str(select(*schema.status.c[DatabaseStatus._fields]))

PopulateCallback = Callable[["Database", Connection], None]


def read_status(connection: Connection) -> DatabaseStatus:
    return DatabaseStatus(*connection.exec_driver_sql(_STATUS_QUERY).one())


def create_backend(location: WorkspaceLocation, *, create: bool) -> Backend:
    text = os.fspath(location)
    scheme, is_url, address = text.partition("://")
    # A malformed URL may contain a password, which must not appear in a directory name or a message.
    if not is_url and _MALFORMED_URL_PATTERN.search(text):
        raise InputError("A database location must be a URL string, such as postgresql://user@host/database.")
    if not is_url:
        from sojourn.storage.sqlite import SqliteBackend

        return SqliteBackend(text, create=create)
    if scheme.lower().partition("+")[0] not in ("postgresql", "postgres"):
        raise InputError(
            f"A workspace location must be a directory or a postgresql:// URL, not a {scheme}:// URL."
        )
    try:
        from sojourn.storage.postgresql import PostgresqlBackend
    except ImportError as error:
        raise InputError(
            "PostgreSQL requires psycopg. In Sojourn's source directory, run: pip install '.[postgresql]'"
        ) from error
    return PostgresqlBackend(f"postgresql://{address}")


class Database:
    def __init__(
        self, location: WorkspaceLocation, *, create: bool, populate: PopulateCallback | None = None
    ) -> None:
        """Open the database, and migrate it to the current schema.

        Args:
            location: A directory or a PostgreSQL URL.
            create: Whether to create a missing workspace.
            populate: Inserts rows in the transaction that creates the schema. The workspace must be new.
        """
        self.backend = create_backend(location, create=create)
        self._is_closed = False
        self.was_upgraded = False  # Whether this process migrated it from an older schema revision.
        self._status_lock = threading.Lock()
        self._status_connection: PoolProxiedConnection | None = None
        self._status_cursor: Any = None
        try:
            self._run_migrations(create, populate)
        except BaseException:
            self.close()
            raise

    def begin_read(self) -> AbstractContextManager[Connection]:
        """Begin a transaction that reads a consistent snapshot and blocks no writer."""
        return self._begin_transaction(self.backend.begin_read)

    def begin_write(self, *, secure_delete: bool = True) -> AbstractContextManager[Connection]:
        """Begin a transaction that holds the write lock. `secure_delete` overwrites the pages it frees."""
        return self._begin_transaction(partial(self.backend.begin_write, secure_delete=secure_delete))

    def get_status(self) -> DatabaseStatus:
        """Read the `status` row. Every query calls this, so it uses a dedicated driver connection."""
        with self._status_lock:
            if self._status_cursor is not None:
                try:
                    return DatabaseStatus(*self._status_cursor.execute(_STATUS_QUERY).fetchall()[0])
                except self.backend.driver_error_type:
                    self._drop_status_connection()
            with self._translate_errors():
                self._status_connection = self.backend.engine.raw_connection()
                self._status_cursor = self._status_connection.cursor()
                return DatabaseStatus(*self._status_cursor.execute(_STATUS_QUERY).fetchall()[0])

    def purge_deleted_rows(self) -> None:
        with self._begin_transaction(None) as connection:
            self.backend.purge_deleted_rows(connection)

    def close(self) -> None:
        self._is_closed = True
        with self._status_lock:
            self._drop_status_connection()
        self.backend.engine.dispose()

    def _drop_status_connection(self) -> None:
        if self._status_connection:
            self._status_connection.invalidate()
        self._status_connection = self._status_cursor = None

    @contextmanager
    def _begin_transaction(self, begin: Callable[[Connection], None] | None) -> Iterator[Connection]:
        with self._translate_errors(), self.backend.engine.begin() as connection:
            if begin:
                begin(connection)
            yield connection

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        if self._is_closed:
            raise WorkspaceError(f"The workspace '{self.backend.name}' is closed.")
        try:
            yield
        except UnicodeEncodeError as error:
            raise InputError("An id contains characters that cannot be encoded as UTF-8.") from error
        except (DBAPIError, self.backend.driver_error_type) as error:
            cause = self.backend.describe_error(driver_error := getattr(error, "orig", error))
            if self.backend.is_data_error(driver_error):
                raise InputError(f"The database cannot store one of these ids or values: {cause}.") from error
            raise DatabaseError(f"The workspace '{self.backend.name}' cannot be used: {cause}.") from error

    def _read_revision(self, connection: Connection) -> str | None:
        """Return the schema revision, or None for an empty database. Raise if it is not supported."""
        tables, name = inspect(connection).get_table_names(), self.backend.name
        if not tables:
            return None
        if "alembic_version" not in tables:
            raise WorkspaceError(
                f"'{name}' contains a database that is not a Sojourn workspace. Choose another location."
            )
        revision = str(connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar())
        if not (revision.isdecimal() and int(revision) <= int(schema.SCHEMA_REVISION)):
            raise WorkspaceError(
                f"The workspace '{name}' has format {revision}, and this Sojourn reads up to format "
                f"{schema.SCHEMA_REVISION}. Upgrade Sojourn to open it."
            )
        return revision

    def _run_migrations(self, create: bool, populate: PopulateCallback | None) -> None:
        """Migrate in one transaction, so that an interrupted migration has no effect."""
        with self.begin_read() as connection:
            revision = self._read_revision(connection)
        if revision == schema.SCHEMA_REVISION and not populate:
            return
        if revision is None and not create:
            raise NoWorkspaceError(self.backend.name)
        self.was_upgraded = revision is not None
        from alembic import command, config

        with _MIGRATION_LOCK:
            with self._begin_transaction(None) as connection:
                self.backend.prepare_database(connection)
            with self.begin_write() as connection:
                if self._read_revision(connection) and populate:
                    raise WorkspaceExistsError(self.backend.name)
                alembic_config = config.Config(attributes={"connection": connection})
                alembic_config.set_main_option("script_location", "sojourn.storage:migrations")
                command.upgrade(alembic_config, schema.SCHEMA_REVISION)
                if populate:
                    populate(self, connection)
