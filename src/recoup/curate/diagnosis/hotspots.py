"""Groups in which something happens more often than chance would explain.

Each group is set against the other groups of its key by Fisher's exact test, and Holm's method
holds the chance of any false alarm to 5%. Groups are then taken strongest first, and one is dropped
if those already taken account for it: an operator who only worked on the hard task is not blamed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from recoup.curate.diagnosis.groups import group_of
from recoup.curate.diagnosis.tally import Case
from recoup.model.statistics import Rate

FALSE_ALARM = 0.05

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Hotspot:
    """A group's rate beside the rest's. `overlaps` names the groups that it accounts for."""

    key: str
    value: str
    inside: Rate
    outside: Rate
    p_value: float
    overlaps: tuple[str, ...] = ()

    @property
    def difference(self) -> tuple[float, float]:
        """Newcombe's 95% interval for how much higher the rate is inside."""
        one, other = self.inside.count / self.inside.total, self.outside.count / self.outside.total
        (low, high), (other_low, other_high) = self.inside.interval, self.outside.interval
        return (
            one - other - math.hypot(one - low, other_high - other),
            one - other + math.hypot(high - one, other - other_low),
        )


def hotspots(
    cases: Sequence[Case], keys: Sequence[str], happened: Callable[[Case], bool]
) -> list[Hotspot]:
    """The groups that stand out, strongest first."""
    event = np.array([happened(case) for case in cases], dtype=bool)
    values = {key: np.array([group_of(c, key) or "" for c in cases], dtype=object) for key in keys}
    tested = sorted(
        (spot for key in keys for spot in _against_the_rest(key, values[key], event)),
        key=lambda spot: spot.p_value,
    )
    taken: list[Hotspot] = []
    for rank, spot in enumerate(tested):
        if spot.p_value > FALSE_ALARM / (len(tested) - rank):
            break
        inside, known = values[spot.key] == spot.value, values[spot.key] != ""
        for position, stronger in enumerate(taken):
            there = values[stronger.key] == stronger.value
            if _p_value(event, inside, [known & there, known & ~there]) > FALSE_ALARM:
                overlaps = (*stronger.overlaps, f"{spot.key} = {spot.value}")
                taken[position] = replace(stronger, overlaps=overlaps)
                break
        else:
            taken.append(spot)
    return taken


def _against_the_rest(key: str, values: NDArray[np.object_], event: Mask) -> list[Hotspot]:
    known = values != ""
    names, codes = np.unique(values[known], return_inverse=True)
    if len(names) < 2:
        return []
    sizes, counts = np.bincount(codes).tolist(), np.bincount(codes, event[known]).astype(int)
    total, events = sum(sizes), int(counts.sum())
    return [
        Hotspot(
            key,
            str(name),
            Rate(count, size),
            Rate(events - count, total - size),
            float(_hypergeometric(total, events, size)[count:].sum()),
        )
        for name, size, count in zip(names, sizes, counts.tolist(), strict=True)
    ]


def _p_value(event: Mask, inside: Mask, strata: Sequence[Mask]) -> float:
    """The exact chance of this many events inside or more, comparing only within each stratum."""
    chances = np.ones(1)
    for s in strata:
        own = _hypergeometric(int(s.sum()), int((s & event).sum()), int((s & inside).sum()))
        chances = np.convolve(chances, own)
    return float(chances[sum(int((s & inside & event).sum()) for s in strata) :].sum())


def _hypergeometric(total: int, events: int, size: int) -> NDArray[np.float64]:
    """The chance of 0, 1, 2... events among `size` attempts picked from `total`."""
    k = np.arange(min(size, events) + 1)
    log = -sum(gammaln(n + 1) for n in (k, events - k, size - k, total - events - size + k))
    weights: NDArray[np.float64] = np.exp(log - np.max(log))
    return weights / float(weights.sum())
