"""The review queue of a store, and how much of the review has been done."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from recoup.curate.review.reasons import Reason, open_reasons, reviewers, worth
from recoup.curate.review.rubric import Rubric, Sampling, current_rubric
from recoup.curate.review.sample import batch_of, top_up
from recoup.model.errors import UsageError
from recoup.model.settings import parse_settings
from recoup.model.statistics import Rate
from recoup.store.catalogue import Catalogue
from recoup.store.filter import Filter
from recoup.store.record import Record
from recoup.store.store import Store

_DRAWN = "review.drawn"


@dataclass(frozen=True)
class QueueItem:
    """An attempt that waits for a person."""

    record: Record
    batch: str
    score: float
    reasons: tuple[Reason, ...]

    def as_json(self) -> dict[str, Any]:
        """Plain data."""
        return {
            **self.record.model_dump(mode="json", include={"id", "index", "dataset", "task"}),
            "outcome": self.record.outcome,
            "verdict": self.record.verdict,
            "batch": self.batch,
            "score": self.score,
            "reasons": [vars(reason) for reason in self.reasons],
        }


@dataclass(frozen=True)
class Coverage:
    """Progress in one batch, or in all.

    `sample` counts finished reviews among the sampled, `reviewed` the attempts that a person has
    given an outcome, and `current` those of them labelled under the present rubric.
    """

    batch: str
    sample: Rate
    reviewed: Rate
    current: Rate
    waiting: int

    def as_json(self) -> dict[str, Any]:
        """Plain data."""
        return {k: v.as_json() if isinstance(v, Rate) else v for k, v in vars(self).items()}


@dataclass(frozen=True)
class ReviewQueue:
    """What waits, most informative first, and the coverage so far."""

    rubric: Rubric
    sampling: Sampling
    items: tuple[QueueItem, ...]
    sample: tuple[str, ...]
    coverage: Coverage
    batches: tuple[Coverage, ...]

    def as_json(self, limit: int | None = None) -> dict[str, Any]:
        """Plain data, with the first `limit` items."""
        return {
            "rubric": self.rubric.stamp,
            "sampling": self.sampling.model_dump(mode="json"),
            "queue": [item.as_json() for item in self.items[:limit]],
            "sample": list(self.sample),
            "coverage": self.coverage.as_json(),
            "batches": [batch.as_json() for batch in self.batches],
        }


def review_queue(
    store: Store,
    where: Filter | None = None,
    *,
    share: float | None = None,
    seed: int | None = None,
) -> ReviewQueue:
    """The queue under the store's rubric, whose share and seed can be overridden.

    The sample is drawn from the whole store and kept in the ledger, so `where` only narrows what
    is shown. Attempts without a recording are left out: there is nothing to look at.
    """
    rubric = current_rubric(store)
    asked = {k: v for k, v in {"share": share, "seed": seed}.items() if v is not None}
    sampling = parse_settings(Sampling, dict(rubric.sample) | asked, "The sample", UsageError)
    records = [
        record for record in store.iter_records() if record.revision and not record.reclaimed
    ]
    drawn = _drawn(store, sampling)
    if top_up(records, sampling, drawn):
        with store.transaction() as change:
            drawn = _drawn(change, sampling)
            if added := top_up(records, sampling, drawn):
                settings = sampling.model_dump(mode="json")
                change.append(_DRAWN, sampling.digest(), {"sampling": settings, "ids": added})
            drawn.update(added)
    if where is not None:
        shown = set(store.ids(where))
        records = [record for record in records if record.id in shown]
    return _queue(records, rubric, sampling, drawn)


def _drawn(store: Catalogue, sampling: Sampling) -> set[str]:
    return {i for event in store.events(_DRAWN, sampling.digest()) for i in event.payload["ids"]}


def _queue(
    records: Sequence[Record], rubric: Rubric, sampling: Sampling, drawn: Collection[str]
) -> ReviewQueue:
    owed = {r.id: open_reasons(r, rubric, sampled=r.id in drawn) for r in records}
    batches = defaultdict(list)
    for record in records:
        batches[batch_of(record, sampling)].append(record)

    def coverage(name: str, members: Sequence[Record]) -> Coverage:
        sampled = [r for r in members if r.id in drawn]
        reviewed = [r for r in members if reviewers(r)]
        current = sum(any(x.rubric == rubric.stamp for x in r.labels) for r in reviewed)
        return Coverage(
            name,
            Rate(sum(not owed[r.id] for r in sampled), len(sampled)),
            Rate(len(reviewed), len(members)),
            Rate(current, len(reviewed)),
            sum(bool(owed[r.id]) for r in members),
        )

    return ReviewQueue(
        rubric,
        sampling,
        _ranked([r for r in records if owed[r.id]], owed, sampling),
        tuple(record.id for record in records if record.id in drawn),
        coverage("all", records),
        tuple(coverage(name, members) for name, members in sorted(batches.items())),
    )


def _ranked(
    records: Sequence[Record], owed: dict[str, list[Reason]], sampling: Sampling
) -> tuple[QueueItem, ...]:
    """The tenth attempt of a batch with the same complaint tells less than the first."""
    seen: Counter[tuple[object, ...]] = Counter()
    items = []
    for record in records:
        reasons, batch = owed[record.id], batch_of(record, sampling)
        seen[likeness := (batch, *reasons)] += 1
        repeats = 1 if reasons[0].code in ("safety", "disputed") else seen[likeness]
        score = worth(record, reasons) / (1 + math.log10(repeats))
        items.append(QueueItem(record, batch, round(score, 2), tuple(reasons)))
    return tuple(sorted(items, key=lambda item: -item.score))
