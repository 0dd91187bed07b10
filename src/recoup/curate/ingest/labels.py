"""Which of a source's labels are news to the ledger."""

from collections.abc import Iterator, Sequence

from recoup.curate.ingest.sources import still_exists
from recoup.formats.record import as_imported
from recoup.model.label import Assessment, Label
from recoup.model.resolution import opinions
from recoup.model.vocabulary import LabelSource, Outcome
from recoup.store.history import Said


def new_labels(
    earlier: Sequence[Said], labels: Sequence[Label], path: str, *, repaired: bool
) -> list[Label]:
    """The labels read from `path` that should be added. `repaired` marks a better recording."""
    if not earlier:
        return list(labels)
    found: list[Label] = []
    for voice in dict.fromkeys(map(_voice, labels)):
        said = [one for one in earlier if _voice(one.label) == voice]
        found += _news(said, [label for label in labels if _voice(label) == voice], path)
    return [*found, *(_no_longer_incomplete(earlier, labels) if repaired else ())]


def without_echoes(held: Sequence[Label], exported: Sequence[Label]) -> list[Label]:
    """The labels in an export, less those that only hand back what the ledger has held."""
    stages = (held[:count] for count in range(1, len(held) + 1))
    echoes = {_gist(label) for stage in stages for label in as_imported(stage)}
    return [label for label in exported if _gist(label) not in echoes]


def _news(said: Sequence[Said], labels: Sequence[Label], path: str) -> list[Label]:
    """One author's labels. Where the source was edited in place, the edit is the news."""
    known = {_gist(one.label) for one in said}
    fresh = [label for label in labels if _gist(label) not in known]
    if not said or said[-1].path is None:
        return fresh
    last = said[-1]
    if _gist(last.label) in map(_gist, labels):
        return fresh
    # An older copy elsewhere repeats old labels; the same dataset doing so has changed them back.
    if not fresh and (last.path == path or not still_exists(str(last.path))):
        fresh = [labels[-1]]
    if fresh:
        now = opinions(labels)[-1]
        gone = [n for n in Assessment.model_fields if getattr(now, n) is None]
        if dropped := tuple(name for name in gone if getattr(last.label, name) is not None):
            fresh[0] = fresh[0].model_copy(update={"clears": dropped})
    return fresh


def _no_longer_incomplete(earlier: Sequence[Said], labels: Sequence[Label]) -> Iterator[Label]:
    """Withdraw the outcome that a reader gave to a recording only because it was cut short."""
    still_there = set(map(_voice, labels))
    for held in opinions(one.label for one in earlier if one.path is not None):
        from_reader = held.source is LabelSource.IMPORT and not held.human
        if from_reader and held.outcome is Outcome.INCOMPLETE and _voice(held) not in still_there:
            yield Label(
                author=held.author,
                source=held.source,
                clears=("outcome",),
                note="The recording was repaired.",
            )


def _voice(label: Label) -> tuple[str, LabelSource]:
    return label.author, label.source


def _gist(label: Label) -> str:
    return repr(label.model_dump(mode="json", exclude={"time", "evidence", "clears"}))
