"""The seeded, stratified sample. It only ever grows, so finished reviews stay in it."""

import hashlib
import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from recoup.curate.diagnosis.groups import group_of
from recoup.curate.review.rubric import Sampling
from recoup.store.record import Record


def batch_of(record: Record, sampling: Sampling) -> str:
    """The attempt's dataset, and its batch within that if it has one."""
    parts = (record.dataset, group_of(record, sampling.batch))
    return " / ".join(dict.fromkeys(filter(None, parts)))


def top_up(records: Iterable[Record], sampling: Sampling, drawn: Collection[str]) -> list[str]:
    """The ids to add to `drawn` so that every batch has its share, rounded up."""
    batches: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        stratum = repr([group_of(record, key) for key in sampling.strata])
        batches[batch_of(record, sampling)][stratum].append(record.id)
    return [
        chosen
        for _, strata in sorted(batches.items())
        for chosen in _top_up_batch(list(strata.values()), sampling, drawn)
    ]


def _top_up_batch(
    strata: Sequence[list[str]], sampling: Sampling, drawn: Collection[str]
) -> list[str]:
    """Each stratum's members take evenly spaced tickets from a random start; the lowest win.

    A stratum thus gets its share to within one, and even a stratum of one has a fair chance.
    """
    tickets, owed = [], math.ceil(round(sampling.share * sum(map(len, strata)), 9))
    for members in strata:
        waiting = sorted((_lot(sampling.seed, m), m) for m in members if m not in drawn)
        taken, start = len(members) - len(waiting), _lot(sampling.seed, f"start {min(members)}")
        owed -= taken
        tickets += [((taken + k + start) / len(members), m) for k, (_, m) in enumerate(waiting)]
    return [member for _, member in heapq.nsmallest(max(0, owed), tickets)]


def _lot(seed: int, name: str) -> float:
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode()).digest()[:6]) / 2**48
