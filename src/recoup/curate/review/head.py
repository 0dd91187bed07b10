"""The head of the review queue, found without reading every attempt of a large store."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from recoup.curate.review.queue import QueueItem, queue_of
from recoup.curate.review.rubric import current_rubric
from recoup.curate.review.sample import REVIEWABLE
from recoup.model.vocabulary import Behaviour, Outcome, Route, Verdict
from recoup.store.catalogue import Catalogue
from recoup.store.filter import Filter

READ_WHOLE = 400
"""Up to this many attempts, the head is that of the full queue."""

_PER_KIND = 25


class Head(NamedTuple):
    """`whole` says that nothing else waits."""

    items: tuple[QueueItem, ...]
    whole: bool


def queue_head(store: Catalogue, where: Filter, drawn: Collection[str]) -> Head:
    """The first few attempts of each kind that calls for review, ranked as in the full queue.

    Some reasons show only in a record, so once those kinds are used up every record is read.
    """
    rubric, scope = current_rubric(store), REVIEWABLE & where
    if store.ids(scope, limit=1, offset=READ_WHOLE):
        likely = (store.ids(scope & kind, limit=_PER_KIND) for kind in _kinds(drawn))
        records = store.by_id(dict.fromkeys(id for ids in likely for id in ids))
        if items := queue_of(records, rubric, rubric.sample, drawn).items:
            return Head(items, whole=False)
    return Head(queue_of(store.iter_records(scope), rubric, rubric.sample, drawn).items, whole=True)


def _kinds(drawn: Collection[str]) -> Iterator[Filter]:
    yield Filter(route=(Route.SAFETY_REVIEW,), reviewed=False)
    yield Filter(disputed=True, outcome=(Outcome.UNKNOWN,))
    yield Filter(verdict=(Verdict.WARN,), reviewed=False)
    yield Filter(behaviour=(Behaviour.POOR,), reviewed=False)
    yield Filter(outcome=(Outcome.UNKNOWN,), defect=False)
    yield Filter(negative=True, route=(Route.REVIEW,), reviewed=False)
    if drawn:
        yield Filter(id=tuple(drawn), reviewed=False)
    yield Filter(verdict=(Verdict.FAIL,), reviewed=False)
