"""The part of walking a file of length-prefixed records that MCAP and ROS 1 share."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from recoup.formats.bags.container import MAX_BLOCK_BYTES, Container, DamagedError

_WINDOW_BYTES = 4 * 2**20
_LONGEST_MATCH = 256


class RecordFile(Container):
    """A file that is read by offset, a bounded piece at a time."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._file = path.open("rb")
        self.size = os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        """See `Container.close`."""
        self._file.close()

    def read(self, offset: int, count: int) -> bytes:
        """Up to `count` bytes at `offset`."""
        count = min(count, self.size - offset)
        if count > MAX_BLOCK_BYTES:
            raise DamagedError(f"is larger than the limit of {MAX_BLOCK_BYTES:,} bytes")
        if count <= 0:
            return b""
        self._file.seek(offset)
        return self._file.read(count)

    def pieces(self, start: int, stop: int) -> Iterator[bytes]:
        """The bytes from `start` to `stop`, in order."""
        for offset in range(start, stop, _WINDOW_BYTES):
            yield self.read(offset, min(_WINDOW_BYTES, stop - offset))

    def search(self, pattern: re.Pattern[bytes], start: int) -> Iterator[int]:
        """The offsets from `start` on at which a short pattern begins."""
        for offset in range(start, self.size, _WINDOW_BYTES):
            for match in pattern.finditer(self.read(offset, _WINDOW_BYTES + _LONGEST_MATCH)):
                if match.start() < _WINDOW_BYTES:
                    yield offset + match.start()
