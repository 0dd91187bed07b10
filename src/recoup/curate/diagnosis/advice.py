"""What to collect next, ranked by the attempts that are surely at stake.

The stake is the low end of a 95% interval, so a high rate in a few attempts counts for little.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from recoup.curate.diagnosis.groups import PERIODS, group_of, grouped
from recoup.curate.diagnosis.hotspots import Hotspot, hotspots
from recoup.curate.diagnosis.tally import TRIALS, UNLABELLED, Case, Kind, Tally
from recoup.model.statistics import Rate

ENOUGH_TRIALS = 20
"""With fewer, a rate near a half is uncertain by more than 20 points either way."""

_WORTH_ACTING_ON = 0.05
_NOT_CONDITIONS = {
    *("operator", "shift", "robot", "site", "session", "batch", "dataset", "sheet"),
    *("policy", "software_version", *PERIODS),
}
_REMEDIES = {
    "grasp_slip": "regrasps after a slip, across object poses",
    "drop": "recoveries that pick the object up again after a drop",
    "misidentification": "demonstrations with look-alike objects and varied lighting",
    "collision": "demonstrations that steer clear of the obstacle, and back off from contact",
    "timeout": "corrections from the states in which the robot stalls",
    "unreachable": "demonstrations near the edge of the workspace",
}


@dataclass(frozen=True)
class Advice:
    """One thing to do and the evidence for it. `key`, `value` and `mode` say where it applies."""

    kind: Literal["collect", "investigate", "fix_rig", "label", "measure"]
    action: str
    reason: str
    at_stake: float
    key: str | None = None
    value: str | None = None
    mode: str | None = None


def advise(cases: Sequence[Case], keys: Sequence[str]) -> list[Advice]:
    """Everything that the evidence supports, most attempts at stake first."""
    cases = [case for case in cases if case.kind is not Kind.DUPLICATE]
    trials = [case for case in cases if case.kind in TRIALS]
    keys = [key for key in keys if key not in ("outcome", "verdict")]
    spots = hotspots(trials, keys, lambda case: case.kind is not Kind.AUTONOMOUS)
    found = [
        *(_for_hotspot(spot, trials) for spot in spots),
        *_for_modes(trials),
        *_for_rig(cases, keys),
        *_for_labels(Tally.of(cases)),
        *_for_thin_groups(trials, keys),
    ]
    return sorted(found, key=lambda advice: -advice.at_stake)


def _for_hotspot(spot: Hotspot, trials: Sequence[Case]) -> Advice:
    modes = Tally.of([c for c in trials if group_of(c, spot.key) == spot.value]).modes
    mode = next((name for name in modes if name != UNLABELLED), None)
    place, reason = f"{spot.key} = {spot.value}", _contrast(spot, "failed or needed help")
    if mode:
        reason += f" The commonest mode there is {mode} ({modes[mode]} of {sum(modes.values())})."
    if spot.key in _NOT_CONDITIONS:
        action = f"Find out what differs where {place}"
        return Advice("investigate", action, reason, _excess(spot), spot.key, spot.value, mode)
    action = f"Collect demonstrations and corrections where {place}"
    return Advice("collect", action, reason, _surely(spot.inside), spot.key, spot.value, mode)


def _for_modes(trials: Sequence[Case]) -> Iterator[Advice]:
    for mode, count in Tally.of(trials).modes.items():
        rate = Rate(count, len(trials))
        if mode == UNLABELLED or not _matters(rate):
            continue
        recovered = sum(c.mode == mode and c.recovered for c in trials)
        yield Advice(
            "collect",
            f"Collect {_REMEDIES.get(mode, f'corrections and recoveries for {mode}')}",
            f"{mode} ended {_worded(rate, 'trials')}; recoveries from it so far: {recovered}.",
            _surely(rate),
            mode=mode,
        )


def _for_rig(cases: Sequence[Case], keys: Sequence[str]) -> Iterator[Advice]:
    spoilt = [case for case in cases if case.defect]
    if _matters(rate := Rate(len(spoilt), len(cases))):
        codes = Counter(code for case in spoilt for code in case.failed_codes)
        chiefly = ", ".join(f"{code} ({count})" for code, count in codes.most_common(3))
        reason = f"A defect spoilt {_worded(rate, 'attempts')}{chiefly and f': {chiefly}'}."
        yield Advice("fix_rig", "Fix the rig before collecting more", reason, _surely(rate))
    # Of keys that pick out the same attempts the first is named, and here the robot is the suspect.
    for spot in hotspots(
        cases, sorted(keys, key=lambda key: key != "robot"), lambda case: case.defect
    ):
        action = f"Check the rig where {spot.key} = {spot.value}"
        reason = _contrast(spot, "had a defect")
        yield Advice("fix_rig", action, reason, _excess(spot), spot.key, spot.value)


def _for_labels(tally: Tally) -> Iterator[Advice]:
    if _matters(rate := tally.rate(Kind.UNKNOWN)):
        reason = f"No outcome is known for {_worded(rate, 'attempts')}."
        yield Advice("label", "Label the outcomes that are missing", reason, _surely(rate))
    if _matters(rate := Rate(tally.modes.get(UNLABELLED, 0), tally.trials)):
        reason = f"{rate.count:,} of {tally.kinds[Kind.NEGATIVE]:,} negatives have no mode."
        yield Advice("label", "Label how the failures failed", reason, _surely(rate))


def _for_thin_groups(trials: Sequence[Case], keys: Sequence[str]) -> Iterator[Advice]:
    if 0 < len(trials) < ENOUGH_TRIALS:
        action = f"Run {ENOUGH_TRIALS - len(trials)} or more further trials"
        yield Advice("measure", action, "There are too few yet to rank conditions by.", 0)
        return
    for key in keys:
        thin = [
            f"{name} ({len(members)})"
            for name, members in grouped(trials, key).items()
            if name is not None and len(members) < ENOUGH_TRIALS
        ]
        if thin and key not in _NOT_CONDITIONS:
            listed = ", ".join(thin[:6]) + (f" and {len(thin) - 6} more" if thin[6:] else "")
            action = f"Bring each {key} up to {ENOUGH_TRIALS} trials"
            yield Advice("measure", action, f"Too few to pin a rate down: {listed}.", 0, key)


def _matters(rate: Rate) -> bool:
    return rate.count >= 3 and rate.interval[0] > _WORTH_ACTING_ON


def _surely(rate: Rate) -> float:
    return math.floor(10 * rate.interval[0] * rate.total) / 10


def _excess(spot: Hotspot) -> float:
    return math.floor(10 * max(0, spot.difference[0]) * spot.inside.total) / 10


def _worded(rate: Rate, noun: str) -> str:
    low, high = rate.interval
    return f"{rate.count:,} of {rate.total:,} {noun} ({rate.share:.0%}, {100 * low:.0f}–{high:.0%})"


def _contrast(spot: Hotspot, what: str) -> str:
    low, high = (round(100 * end) for end in spot.difference)
    text = f"{spot.inside} {what}, against {spot.outside} elsewhere: {low} to {high} points more."
    return f"{text} This also covers {', '.join(spot.overlaps)}." if spot.overlaps else text
