"""Records imports, and reads the version of a workspace's data."""

from sqlalchemy import insert, select

from sojourn.core.data_version import DataVersion
from sojourn.storage.database import Database, read_status
from sojourn.storage.files import delete_file, split_into_parts
from sojourn.storage.schema import files

LAST_IMPORT_FILE = "last_import"


def record_import(database: Database) -> None:
    """Store the current sequence number as that of the last import."""
    with database.begin_write() as connection:
        content = str(read_status(connection).sequence).encode()
        delete_file(connection, LAST_IMPORT_FILE)
        connection.execute(insert(files), list(split_into_parts(LAST_IMPORT_FILE, content)))


def read_data_version(database: Database) -> DataVersion:
    with database.begin_read() as connection:
        status = read_status(connection)
        content = connection.scalar(select(files.c.content).where(files.c.name == LAST_IMPORT_FILE))
    return DataVersion(status.erasures, status.sequence, int(content or 0), status.rows_written)
