"""The backend that stores a workspace in the schema `sojourn` of a PostgreSQL database."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Table, create_engine, exists, func, inspect, select
from sqlalchemy.exc import IntegrityError

from sojourn.core.errors import InputError
from sojourn.storage.backend import LOCK_TIMEOUT_MESSAGE, LOCK_TIMEOUT_S, Rows
from sojourn.storage.schema import metadata

SCHEMA_NAME = "sojourn"
WRITE_LOCK_ID = int.from_bytes(b"sojourn")

# These detect an unreachable server within seconds. Parameters in the URL override them.
_DEFAULT_CONNECTION_PARAMETERS = {
    "fallback_application_name": "sojourn",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
_SESSION_SETUP_SQL = f"""
    SET search_path = {SCHEMA_NAME};
    SELECT to_regclass('{SCHEMA_NAME}.status');  -- Fails for a role that may not use the schema.
    SET client_encoding = UTF8;
    SET lock_timeout = '{LOCK_TIMEOUT_S}s';
    -- Every frequent query has an index. After an import, the planner would prefer sequential scans.
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""


class PostgresqlBackend:
    driver_error_type: type[Exception] = psycopg.Error
    is_remote = True

    def __init__(self, url: str) -> None:
        try:
            parameters: dict[str, Any] = _DEFAULT_CONNECTION_PARAMETERS | conninfo_to_dict(url)
            host, port, database = (str(parameters.get(name, "")) for name in ("host", "port", "dbname"))
            if "@" in host + database or not set(port) <= set("0123456789,"):
                raise psycopg.ProgrammingError  # Part of the password was parsed as one of these fields.
        except psycopg.ProgrammingError:
            raise InputError(  # Omit the cause, because it quotes the URL.
                "The workspace URL must have the form postgresql://user:password@host:5432/database, "
                "with special characters in the password percent-encoded."
            ) from None
        self._connection_parameters = parameters
        address = f"{host}:{port}" if "port" in parameters else host
        self.name = f"postgresql://{address}/{database}"
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=self._open_connection,
            isolation_level="AUTOCOMMIT",
            pool_pre_ping=True,  # A restart leaves dead connections in the pool.
            hide_parameters=True,
            max_overflow=-1,
            use_native_hstore=False,
        )

    def _open_connection(self) -> psycopg.Connection:
        # A plan that was prepared while the tables were small would keep using sequential scans.
        connection = psycopg.connect(**self._connection_parameters, autocommit=True, prepare_threshold=None)
        try:
            connection.execute(_SESSION_SETUP_SQL)
        except psycopg.Error:
            connection.close()
            raise
        return connection

    def begin_read(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def begin_write(self, connection: Connection, *, secure_delete: bool) -> None:
        connection.exec_driver_sql(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({WRITE_LOCK_ID})"
        )

    def prepare_database(self, connection: Connection) -> None:
        # An existing schema must not require the CREATE privilege.
        if not inspect(connection).has_schema(SCHEMA_NAME):
            with suppress(IntegrityError):  # Another process created it concurrently.
                connection.exec_driver_sql(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA_NAME}")

    def insert_rows(
        self, connection: Connection, table: Table, column_names: Sequence[str], rows: Rows
    ) -> None:
        columns = ", ".join(f'"{name}"' for name in column_names)
        driver: Any = connection.connection.driver_connection
        with driver.cursor() as cursor, cursor.copy(f"COPY {table.name} ({columns}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def sync_id_sequence(self, connection: Connection, table: Table) -> None:
        if (column := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, column.name)
            connection.execute(select(func.setval(sequence, func.max(column))))

    def purge_deleted_rows(self, connection: Connection) -> None:
        """Vacuum deleted rows and refresh planner statistics. `VACUUM FULL` would block all queries."""
        connection.exec_driver_sql(f"VACUUM (ANALYZE) {', '.join(metadata.tables)}")
        # ANALYZE keeps the old statistics of an empty table. Setting a column's type deletes them.
        statistics_query = f"SELECT tablename, attname FROM pg_stats WHERE schemaname = '{SCHEMA_NAME}'"
        for name, column in connection.exec_driver_sql(statistics_query).all():
            table = metadata.tables.get(name)
            if table is not None and not connection.scalar(exists(table).select()):
                column_type = table.c[column].type.compile(connection.dialect)
                connection.exec_driver_sql(f'ALTER TABLE {name} ALTER "{column}" TYPE {column_type}')

    def is_data_error(self, error: Any) -> bool:
        return isinstance(error, psycopg.DataError | psycopg.errors.ProgramLimitExceeded)

    def describe_error(self, error: Any) -> str:
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return LOCK_TIMEOUT_MESSAGE
        cause = str(error).partition("\n")[0]  # Later lines may quote row values.
        return (
            f"{cause}. Create it with createdb" if 'database "' in cause and "not exist" in cause else cause
        )
