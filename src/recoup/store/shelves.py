"""Finds the bytes of revisions, many at a time."""

from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import Connection

from recoup.store.history import Kind, Layout, Revision
from recoup.store.projection import read_once
from recoup.store.vault import Vault
from recoup.store.views import View, make_view


class Shelves:
    """Remembers what it has looked up, so use it only inside one transaction."""

    def __init__(self, connection: Connection, vault: Vault) -> None:
        self._connection, self._vault = connection, vault
        self._layouts: dict[str, Layout] = {}
        self._paths: dict[str, Path | None] = {}
        self._views: dict[str, View] = {}

    def layout(self, name: str) -> Layout:
        """A layout by its digest."""
        if name not in self._layouts:
            payload = read_once(self._connection, Kind.LAYOUT, name)
            self._layouts[name] = Layout.model_validate(payload)
        return self._layouts[name]

    def files(self, revision: Revision) -> dict[str, str]:
        """The SHA-256 of every file that a revision needs, by path."""
        return self.layout(revision.layout).common | revision.files

    def lacking(self, revision: Revision) -> list[str]:
        """The paths of those of a revision's files of which no intact copy is left."""
        files = self.files(revision)
        self.locate(files.values())
        return [path for path, sha256 in files.items() if self._paths[sha256] is None]

    def view(self, revision: Revision) -> View:
        """A view that holds a revision's files."""
        if revision.layout not in self._views:
            layout = self.layout(revision.layout)
            files = layout.common | layout.files
            self.locate(files.values())
            targets = {path: found for path, h in files.items() if (found := self._paths[h])}
            self._views[revision.layout] = make_view(targets, self._vault.folder)
        return self._views[revision.layout]

    def locate(self, hashes: Iterable[str]) -> None:
        """Look files up together, ahead of the questions about each."""
        if unknown := set(hashes) - self._paths.keys():
            copies = self._vault.copies(self._connection, unknown)
            for sha256 in unknown:
                intact = (copy.path for copy in copies.get(sha256, ()) if copy.seems_intact())
                self._paths[sha256] = next(intact, None)
