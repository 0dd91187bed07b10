"""Opens a dataset for review straight from its path."""

from collections.abc import Callable

from recoup.curate.ingest import ingest
from recoup.formats.discovery import locate
from recoup.model.errors import UsageError
from recoup.model.vocabulary import VideoMode
from recoup.runtime.files import LEDGER_NAME, PathLike
from recoup.store.filter import Filter
from recoup.store.store import Store


def check_source(path: PathLike) -> None:
    """Refuse what can be no dataset, before a store is made for it."""
    if (locate(path) / LEDGER_NAME).is_file():
        raise UsageError(f"{path} is a store, not a dataset.", f"Give it as --store {path}")


def open_in_place(
    store: Store,
    path: PathLike,
    *,
    contract: PathLike | None = None,
    video: VideoMode = VideoMode.SAMPLE,
    workers: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Filter:
    """Ingest a dataset without copying it, and give the filter that picks its attempts.

    One that the store has keeps its contract: looking at it must not change its verdicts.
    """
    known = store.records(Filter(dataset=(str(path),)), limit=1)
    report = ingest(
        store,
        path,
        contract=contract or (store.contract(known[0]) if known else None),
        video=video,
        workers=workers,
        in_place=True,
        progress=progress,
    )
    ids = tuple(episode.id for episode in report.episodes)
    return Filter(dataset=tuple(name for (name,) in store.counts("dataset", Filter(id=ids))))
