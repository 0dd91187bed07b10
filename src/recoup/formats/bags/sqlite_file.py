"""rosbag2's SQLite storage, opened so that nothing is written beside it."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from recoup.formats.bags.container import (
    CUT_SHORT,
    MAX_TIME_NS,
    Block,
    Channel,
    Container,
    Damage,
    DamagedError,
    Message,
)
from recoup.formats.bags.sqlite_pages import Pages

MAGIC = b"SQLite format 3\0"

_ROWS = "SELECT id, topic_id, timestamp, data FROM messages WHERE id BETWEEN ? AND ? ORDER BY id"
_LAST_ROW = 2**40
"""Addresses up to this are row ids. Those above are this plus the number of a leaf page."""


class SqliteFile(Container):
    """A block is one row. Once SQLite can go no further, a block is the rows of one leaf page."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._pages = Pages(path)
        self._database = sqlite3.connect(
            f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True, check_same_thread=False
        )
        self._database.text_factory = lambda raw: raw.decode(errors="replace")
        # With this, SQLite opens a file that is shorter than its header says.
        self._select("PRAGMA writable_schema = ON")
        self._select("PRAGMA trusted_schema = OFF")
        tables = {
            row[0] for row in self._select("SELECT name FROM sqlite_master WHERE type='table'")
        }
        if not {"topics", "messages"} <= tables:
            self.close()
            raise DamagedError(
                "is cut short before its first message"
                if self._pages.is_cut
                else "is a SQLite database without rosbag2's tables"
            )
        self._read_topics()

    def close(self) -> None:
        """See `Container.close`."""
        self._database.close()
        self._pages.close()

    def blocks(self, first: int = 0, last: int | None = None) -> Iterator[Block | Damage]:
        """See `Container.blocks`."""
        stop = _LAST_ROW + self._pages.count if last is None else last
        reached, stuck = 0, self._pages.is_cut
        if first <= _LAST_ROW and not stuck:
            try:
                for row, *values in self._database.execute(_ROWS, (first, min(stop, _LAST_ROW))):
                    reached = row
                    if message := _message(values):
                        yield Block(row, [message])
                    else:
                        yield Damage("stream.checksum", f"has a malformed message in row {row}")
            except sqlite3.DatabaseError:
                stuck = True
                yield Damage("stream.checksum", f"has a damaged page after row {reached:,}")
        if stuck or (last is not None and last > _LAST_ROW):
            yield from self._salvage(max(first - _LAST_ROW, 2), stop - _LAST_ROW, reached)
        if self._pages.is_cut and last is None:
            yield CUT_SHORT

    def block(self, address: int) -> list[Message]:
        """See `Container.block`."""
        if address <= _LAST_ROW:
            return super().block(address)
        return [message for _, message in self._leaf(address - _LAST_ROW)]

    def span(self) -> tuple[int, int] | None:
        """See `Container.span`."""
        ends = self._select(
            "SELECT (SELECT min(timestamp) FROM messages), (SELECT max(timestamp) FROM messages)"
        )
        if ends and not self._pages.is_cut and all(isinstance(end, int) for end in ends[0]):
            return ends[0][0], ends[0][1]
        return super().span()

    def _salvage(self, first_page: int, last_page: int, reached: int) -> Iterator[Block]:
        for number in range(first_page, last_page + 1):
            rows = self._leaf(number)
            if rows and rows[-1][0] > reached:
                # Rows that a query already gave keep their place, under a channel that is skipped.
                fresh = [m if row > reached else m._replace(channel=-1) for row, m in rows]
                yield Block(_LAST_ROW + number, fresh)

    def _leaf(self, number: int) -> list[tuple[int, Message]]:
        return [
            (row, message)
            for row, values in self._pages.rows(number)
            if values and len(values) == 4 and (message := _message(values[1:]))
        ]

    def _read_topics(self) -> None:
        definitions = {
            name: (str(encoding), str(text).encode())
            for name, encoding, text in self._select(
                "SELECT topic_type, encoding, encoded_message_definition FROM message_definitions"
            )
            if text
        }
        for number, topic, kind, encoding in self._select(
            "SELECT id, name, type, serialization_format FROM topics"
        ):
            schema = definitions.get(kind, ("", b""))
            self.channels[number] = Channel(str(topic), str(kind), str(encoding), *schema)

    def _select(self, query: str) -> list[Any]:
        """The rows that a query gives before any error: older bags lack some tables."""
        rows = []
        with contextlib.suppress(sqlite3.DatabaseError, UnicodeDecodeError):
            for row in self._database.execute(query):
                rows.append(row)
        return rows


def _message(values: Sequence[Any]) -> Message | None:
    topic, time, data = values
    if not (isinstance(topic, int) and isinstance(time, int) and isinstance(data, bytes)):
        return None
    time = max(0, min(time, MAX_TIME_NS))
    return Message(topic, time, time, data)
