"""Rows read straight from the leaf pages of a SQLite file.

SQLite finds rows through interior pages that are written last, so a file that is cut short can
hold thousands of whole rows of which no query reaches one.
"""

import struct
from collections.abc import Iterator
from pathlib import Path

from recoup.formats.bags.container import MAX_BLOCK_BYTES, DamagedError
from recoup.formats.bags.records import RecordFile

_TABLE_LEAF = 13
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}

Value = int | bytes | str | None


class Pages(RecordFile):
    """The pages of a database, numbered from one."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        header = self.read(0, 100).ljust(100, b"\0")
        declared = int.from_bytes(header[16:18])
        self._page_bytes = 65536 if declared == 1 else max(declared, 512)
        self._usable = self._page_bytes - header[20]
        self.count = self.size // self._page_bytes
        self.is_cut = bool(self.size % self._page_bytes) or (
            header[24:28] == header[92:96] and int.from_bytes(header[28:32]) > self.count
        )

    def rows(self, number: int) -> Iterator[tuple[int, list[Value] | None]]:
        """The row ids and values on one page, if it is a table's leaf. A damaged row has None."""
        page = self._page(number)
        if len(page) < self._page_bytes or page[0] != _TABLE_LEAF:
            return
        cells = min(int.from_bytes(page[3:5]), (len(page) - 8) // 2)
        for offset in struct.unpack_from(f">{cells}H", page, 8):
            row = 0
            try:
                length, offset = _varint(page, offset)
                row, offset = _varint(page, offset)
                yield row, _values(self._payload(page, offset, length))
            except (IndexError, DamagedError):
                yield row, None

    def _page(self, number: int) -> bytes:
        return self.read((number - 1) * self._page_bytes, self._page_bytes) if number > 0 else b""

    def _payload(self, page: bytes, offset: int, length: int) -> bytes:
        """A row's bytes. What does not fit on its page is in a chain of overflow pages."""
        most, least = self._usable - 35, (self._usable - 12) * 32 // 255 - 23
        if length <= most:
            return page[offset : offset + length]
        if length > min(self.size, MAX_BLOCK_BYTES):
            raise DamagedError
        local = least + (length - least) % (self._usable - 4)
        local = local if local <= most else least
        payload = bytearray(page[offset : offset + local])
        link = page[offset + local : offset + local + 4]
        while len(payload) < length:
            if len(page := self._page(int.from_bytes(link))) < self._page_bytes:
                raise DamagedError
            link = page[:4]
            payload += page[4 : self._usable]
        return bytes(payload[:length])


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    value = 0
    for position in range(offset, offset + 8):
        value = value << 7 | data[position] & 127
        if data[position] < 128:
            return value, position + 1
    return value << 8 | data[offset + 8], offset + 9


def _values(payload: bytes) -> list[Value]:
    header_end, cursor = _varint(payload, 0)
    values: list[Value] = []
    start = header_end
    while cursor < header_end:
        kind, cursor = _varint(payload, cursor)
        length = (kind - 12) // 2 if kind >= 12 else _INTEGER_BYTES.get(kind, 8 * (kind == 7))
        raw, start = payload[start : start + length], start + length
        if kind >= 12:
            values.append(raw.decode(errors="replace") if kind % 2 else raw)
        elif kind in _INTEGER_BYTES:
            values.append(int.from_bytes(raw, signed=True))
        else:
            values.append(kind - 8 if kind in (8, 9) else None)
    if start != len(payload):
        raise DamagedError
    return values
