"""Finds the bytes of revisions, many at a time."""

from collections.abc import Iterable

from sqlalchemy import Connection

from recoup.store.copies import Copy, RemoteCopy
from recoup.store.history import Kind, Layout, Revision
from recoup.store.projection import read_once
from recoup.store.vault import Vault
from recoup.store.views import View, make_view


class Shelves:
    """Remembers what it has looked up, so use it only inside one transaction."""

    def __init__(self, connection: Connection, vault: Vault) -> None:
        self._connection, self._vault = connection, vault
        self._layouts: dict[str, Layout] = {}
        self._copies: dict[str, Copy | None] = {}
        self._expected: set[str] = set()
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
        return [path for path, sha256 in files.items() if self._copies[sha256] is None]

    def expect(self, revisions: Iterable[Revision]) -> None:
        """Name the revisions that will be read, so that no other's files are downloaded."""
        for revision in revisions:
            self._expected.update(revision.files.values())

    def view(self, revision: Revision) -> View:
        """A view that holds the files of an expected revision."""
        if revision.layout not in self._views:
            layout = self.layout(revision.layout)
            files = layout.common | layout.files
            self.locate(files.values())
            common = set(layout.common.values())
            targets = {
                path: copy
                for path, sha256 in files.items()
                if (copy := self._copies[sha256])
                if sha256 in self._expected or sha256 in common or not isinstance(copy, RemoteCopy)
            }
            self._views[revision.layout] = make_view(targets, self._vault.folder)
        return self._views[revision.layout]

    def locate(self, hashes: Iterable[str]) -> None:
        """Look files up together, ahead of the questions about each."""
        if unknown := set(hashes) - self._copies.keys():
            copies = self._vault.copies(self._connection, unknown)
            for sha256 in unknown:
                intact = (copy for copy in copies.get(sha256, ()) if copy.seems_intact())
                self._copies[sha256] = next(intact, None)
