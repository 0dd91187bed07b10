"""Files and folders that appear whole or not at all, and the small files that people write."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from recoup.model.errors import RecoupError, UsageError
from recoup.model.limits import MAX_SETTINGS_BYTES, within_limit

PathLike = str | os.PathLike[str]

LEDGER_NAME = "ledger.sqlite"
"""The file that marks a folder as a store."""


def refuse_url(path: PathLike, remedy: str = "Give a path on this machine.") -> None:
    """A URL would pass for a relative path, such as `gs:/x`. No error may quote its password."""
    if found := re.match(r"([a-z][a-z0-9+]+):[/\\]", os.fspath(path), re.IGNORECASE):
        raise UsageError(f"An address with {found[1]}:// cannot be used here.", remedy)


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Write beside `path`, and rename into place only if the block ends well."""
    refuse_url(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = _beside(path)
    try:
        with aside.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to fill, which becomes `path` only if the block ends well."""
    refuse_url(path)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} already exists and is not empty.", "Choose a new folder.")
    path = path.resolve()
    aside = _beside(path)
    aside.mkdir(parents=True)
    try:
        yield aside
        if path.exists():
            path.rmdir()
        aside.rename(path)
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def check_writable(path: Path, what: str, *, suffixes: tuple[str, ...]) -> None:
    """Refuse, before any long work, a place where the `what` cannot or should not be written."""
    refuse_url(path)
    if path.is_dir():
        raise UsageError(f"{path} is a folder.", f"Name a file, such as {what}{suffixes[0]}.")
    if path.exists() and path.suffix.lower() not in suffixes:
        raise UsageError(
            f"{path} exists and is not an earlier {what}.", f"Give a name ending in {suffixes[0]}."
        )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"Cannot write the {what} in {folder}.", "Choose another folder.")


def read_settings(path: PathLike, what: str, error: type[RecoupError]) -> bytes:
    """The bytes of a contract, recipe or plan (`what`), or `error` saying why not."""
    refuse_url(path)
    file = Path(path).expanduser()
    try:
        with file.open("rb") as opened:
            raw = opened.read(MAX_SETTINGS_BYTES + 1)
        size = max(len(raw), file.stat().st_size)
    except OSError as problem:
        raise error(
            f"Cannot read the {what} {file}: {problem.strerror}.", "Give the path of a TOML file."
        ) from None
    within_limit(size, MAX_SETTINGS_BYTES, f"bytes in {file}", f"Check that it is the {what}.")
    return raw


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.partial")
