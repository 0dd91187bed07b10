"""Opening any bag file, through a scratch copy where it cannot be read in place."""

import contextlib
import re
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from recoup.formats.bags import ros1_file, sqlite_file
from recoup.formats.bags.container import ZSTD_MAGIC, Container, DamagedError

SUFFIX = re.compile(r"\.(mcap|db3|bag)(\.active|\.zstd?)?$", re.IGNORECASE)
"""How a bag file's name ends. The first group is its storage."""

_SPARE_DISK_BYTES = 2**28


class _Scratch:
    """A temporary file that lasts as long as this object."""

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="recoup-bag-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.path = Path(folder) / "bag"


def version(path: Path) -> tuple[int, ...]:
    """Numbers that change when the file does."""
    try:
        stat = path.stat()
    except OSError:
        return ()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


@contextlib.contextmanager
def open_bag(path: Path, log: Path | None = None) -> Iterator[Container]:
    """The file as a container, whatever its name says. `log` is SQLite's write-ahead log.

    Raises `DamagedError` or `OSError` if it cannot be opened at all.
    """
    from recoup.formats.bags import mcap_file

    scratch = None
    if log or _head(path).startswith(ZSTD_MAGIC):
        scratch = _plain_copy(path, log, (version(path), log and version(log)))
    plain = scratch.path if scratch else path
    head = _head(plain)
    container: Container
    if head.startswith(mcap_file.MAGIC):
        container = mcap_file.McapFile(plain)
    elif head.startswith(ros1_file.MAGIC):
        container = ros1_file.Ros1File(plain)
    elif head.startswith(sqlite_file.MAGIC):
        container = sqlite_file.SqliteFile(plain)
    else:
        raise DamagedError(_why_not(head))
    with contextlib.closing(container):
        yield container


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def _why_not(head: bytes) -> str:
    if not head:
        return "is empty"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer; run `git lfs pull`"
    if head.startswith(b"#ROS"):
        return "is not in ROS 1's bag format 2.0; run `rosbag fix` on a copy"
    return "does not begin like an MCAP file, a rosbag2 database or a ROS 1 bag"


@lru_cache(maxsize=2)
def _plain_copy(path: Path, log: Path | None, _version: object) -> _Scratch:
    """The file decompressed, or with its log folded in. A stream that stops gives its start."""
    import zstandard

    scratch = _Scratch()
    if log:
        shutil.copyfile(path, scratch.path)
        shutil.copyfile(log, f"{scratch.path}-wal")
        with (
            contextlib.suppress(sqlite3.DatabaseError),
            contextlib.closing(sqlite3.connect(scratch.path)) as database,
        ):
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return scratch
    room = shutil.disk_usage(scratch.path.parent).free - _SPARE_DISK_BYTES
    with path.open("rb") as packed, scratch.path.open("wb") as plain:
        stream = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
        try:
            while piece := stream.read(2**17):
                if (room := room - plain.write(piece)) < 0:
                    raise DamagedError("does not fit in the temporary folder; set TMPDIR")
        except zstandard.ZstdError as error:
            if "checksum" in str(error):
                raise DamagedError("does not match its checksum once decompressed") from None
    return scratch
