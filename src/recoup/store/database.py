"""Connections, transactions and schema versions. All that is particular to SQLite is here."""

import os
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy import Connection

from recoup.model.errors import StoreError
from recoup.store import schema

T = TypeVar("T")

WAIT_S = 600.0
"""How long a writer waits for its turn."""

_GUARDS = {"events_no_update", "events_no_delete", "events_no_replace"}
_NOTHING_LOST = "Nothing that was stored is lost."
_NO_SPACE = f"{_NOTHING_LOST} Free some space, then run the command again."
_RESTORE = "Restore it from a backup; the raw files beside it are unaffected."
_TROUBLES = {
    sqlite3.SQLITE_FULL: ("cannot grow: the disk is full", _NO_SPACE),
    sqlite3.SQLITE_IOERR: ("cannot be written or read: the disk is full or failing", _NO_SPACE),
    sqlite3.SQLITE_BUSY: ("is held by another writer", "Wait for that to end, then try again."),
    sqlite3.SQLITE_READONLY: ("is read-only", "Check its permissions."),
    sqlite3.SQLITE_CANTOPEN: ("cannot be opened", "Check its permissions and the free space."),
    sqlite3.SQLITE_CORRUPT: ("is damaged", _RESTORE),
    sqlite3.SQLITE_NOTADB: ("is damaged, or is not a ledger", _RESTORE),
}


class Database:
    """One ledger. Readers never wait, and writers take turns."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.read_only = not os.access(file.parent, os.W_OK)
        self._engine = sa.create_engine(
            "sqlite://", creator=self._connect, poolclass=sa.QueuePool, max_overflow=-1
        )

    def close(self) -> None:
        """Close the idle connections."""
        self._engine.dispose()

    @contextmanager
    def reading(self, *, private: bool = False) -> Iterator[Connection]:
        """One consistent view. A `private` one may create temporary tables, which end with it."""
        with self._explained(), self._engine.connect() as connection:
            if private:
                connection.detach()
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """The only write transaction. It is on disk when the block ends, or else undone."""
        with self._explained(), self._engine.connect() as connection:
            self._take_turn(connection)
            yield connection
            connection.commit()

    def migrate(self) -> None:
        """Create or upgrade the schema, or refuse one that is newer than this program."""
        with self.reading() as connection:
            if self._is_current(connection):
                return
        from recoup.store import migrations

        with self.writing() as connection:
            if not self._is_current(connection):
                migrations.upgrade(connection)
                if setting(connection, "origin") is None:
                    put_setting(connection, "origin", uuid.uuid4().hex)

    def _is_current(self, connection: Connection) -> bool:
        tables = sa.inspect(connection).get_table_names()
        if not tables:
            return False
        if "alembic_version" not in tables or "events" not in tables:
            raise StoreError(f"{self.file} is not a recoup ledger.", "Choose another folder.")
        found = str(connection.scalar(sa.text("SELECT version_num FROM alembic_version")))
        if not found.isdecimal() or int(found) > int(schema.REVISION):
            raise StoreError(
                f"The store {self.file.parent} was written by a newer recoup (its schema is "
                f"{found}; this one reads up to {schema.REVISION}).",
                "Upgrade recoup. The store was not changed.",
            )
        return found == schema.REVISION

    def _connect(self) -> sqlite3.Connection:
        # A write-ahead log needs files beside the ledger, which read-only media cannot take.
        frozen = self.read_only and not Path(f"{self.file}-wal").exists()
        address = self.file.as_uri() + ("?immutable=1" if frozen else "")
        connection = sqlite3.connect(
            address, uri=True, timeout=1.0, isolation_level=None, check_same_thread=False
        )
        try:
            _patiently(connection, "PRAGMA synchronous = FULL")
            _patiently(connection, "PRAGMA cache_size = -65536")
            if not self.read_only:
                _patiently(connection, "PRAGMA journal_mode = WAL")
        except BaseException:
            connection.close()
            raise
        return connection

    def _take_turn(self, connection: Connection) -> None:
        connection.begin()
        driver = connection.connection.driver_connection
        assert isinstance(driver, sqlite3.Connection)
        _patiently(driver, "BEGIN IMMEDIATE")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            code = getattr(getattr(error, "orig", error), "sqlite_errorcode", 0) & 0xFF
            if code not in _TROUBLES:
                raise
            what, remedy = _TROUBLES[code]
            raise StoreError(f"The ledger {self.file} {what}.", remedy) from error


def _patiently(connection: sqlite3.Connection, statement: str) -> None:
    """Run a statement that needs a lock. Waiting here, not in SQLite, lets Ctrl-C through."""
    deadline = time.monotonic() + WAIT_S
    while True:
        try:
            connection.execute(statement).fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def setting(connection: Connection, name: str) -> str | None:
    """One of the store's own settings."""
    table = schema.settings
    value: str | None = connection.scalar(sa.select(table.c.value).where(table.c.name == name))
    return value


def put_setting(connection: Connection, name: str, value: str) -> None:
    """Set one of the store's own settings."""
    connection.execute(schema.settings.delete().where(schema.settings.c.name == name))
    connection.execute(schema.settings.insert().values(name=name, value=value))


def batches(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Lists of up to `size` items, few enough to be the parameters of one statement."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def among(column: sa.ColumnElement[Any], values: Sequence[Any]) -> sa.ColumnElement[bool]:
    """`column IN values`, for more values than a statement may have parameters."""
    if len(values) <= 500:
        return column.in_(values)
    listed = sa.func.json_each(sa.literal(list(values), sa.JSON)).table_valued("value")
    return column.in_(sa.select(listed.c.value))


def copy_table(connection: Connection, table: sa.Table, name: str) -> sa.Table:
    """An empty temporary table with the columns of `table`."""
    columns = [sa.Column(c.name, c.type, primary_key=c.primary_key) for c in table.columns]
    copy = sa.Table(name, sa.MetaData(), *columns, prefixes=["TEMPORARY"])
    copy.create(connection)
    return copy


def overlay(connection: Connection, table: sa.Table, rows: sa.Table, stale: sa.Table) -> None:
    """On this connection, let `rows` stand in for the rows of `table` whose `seq` is `stale`."""
    connection.exec_driver_sql(
        f"CREATE TEMP VIEW {table.name} AS SELECT * FROM main.{table.name} "
        f"WHERE seq NOT IN (SELECT seq FROM {stale.name}) UNION ALL SELECT * FROM {rows.name}"
    )


def damage(connection: Connection) -> list[str]:
    """What the database's own check finds, and any guard that has been removed."""
    said = connection.exec_driver_sql("PRAGMA main.integrity_check(10)").scalars().all()
    triggers = connection.exec_driver_sql("SELECT name FROM sqlite_master WHERE type = 'trigger'")
    missing = sorted(_GUARDS - set(triggers.scalars()))
    return [str(line) for line in said if line != "ok"] + [
        f"the trigger {name}, which guards history, has been removed" for name in missing
    ]
