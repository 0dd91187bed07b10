"""The keys by which attempts are grouped, and what each is to somebody who plans a collection."""

import datetime as dt
import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from typing import Any, Protocol, TypeVar

from recoup.core.errors import UsageError, suggest
from recoup.core.roles import words
from recoup.formats.shared.outcomes import outcome_of

FIELDS = ("task", "dataset", "outcome", "verdict")
PERIODS = {"hour": "%H:00", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}

_FIRST = ("task", "condition", "operator", "shift", "robot")
_MOST_GROUPS = 30
_MEASUREMENT = re.compile(
    r".*_(s|ms|mm|at|index)|(chunk|limited|withdrawal)_steps|steps_after"
    r"|split|trial|sheet_row|rights|privacy"
)


class Grouped(Protocol):
    """Anything with metadata, and with the `FIELDS` as attributes."""

    @property
    def metadata(self) -> Mapping[str, Any]: ...


G = TypeVar("G", bound=Grouped)


def group_of(record: Grouped, key: str) -> str | None:
    """The attempt's value for a key, or None. Periods follow `recorded_at` as it was written."""
    if key in FIELDS:
        return str(value) if (value := getattr(record, key)) else None
    if key in PERIODS and key not in record.metadata:
        try:
            when = dt.datetime.fromisoformat(str(record.metadata.get("recorded_at")))
        except ValueError:
            return None
        return when.strftime(PERIODS[key])
    value = record.metadata.get(key)
    return value if value is None or isinstance(value, str) else json.dumps(value)


def grouping_keys(records: Sequence[Grouped], asked: Sequence[str] = ()) -> list[str]:
    """The keys asked for, or those that look like conditions. `time` picks a fitting period."""
    metadata = sorted({key for record in records for key in record.metadata})
    keys = [_period(records) if key == "time" and key not in metadata else key for key in asked]
    for key in keys if records else ():
        if key in PERIODS and key not in metadata and not values_of(records, key):
            raise UsageError(
                "No attempt says when it was recorded.",
                "Set the metadata key recorded_at, such as 2026-03-01T09:30.",
            )
        if key not in (known := {*FIELDS, *PERIODS, *metadata}):
            raise UsageError(f"No attempt has the key '{key}'.", suggest(key, known | {"time"}))
    if keys:
        return list(dict.fromkeys(keys))
    others = [key for key in metadata if _is_condition(records, key)]
    candidates = dict.fromkeys([*_FIRST, *others, "dataset", _period(records)])
    return [key for key in candidates if len(values_of(records, key)) > 1]


def grouped(records: Sequence[G], key: str) -> dict[str | None, list[G]]:
    """The attempts under each value of a key, in natural order, with None last."""
    groups: dict[str | None, list[G]] = defaultdict(list)
    for record in records:
        groups[group_of(record, key)].append(record)

    def order(name: str | None) -> tuple[bool, str]:
        return name is None, re.sub(r"\d+", lambda digits: digits[0].zfill(20), name or "")

    return {name: groups[name] for name in sorted(groups, key=order)}


def values_of(records: Sequence[Grouped], key: str) -> set[str]:
    return {value for record in records if (value := group_of(record, key)) is not None}


def _period(records: Sequence[Grouped]) -> str:
    return next((p for p in ("day", "week") if len(values_of(records, p)) <= 14), "month")


def _is_condition(records: Sequence[Grouped], key: str) -> bool:
    """Measurements such as a cycle time follow from the outcome, so they would mislead."""
    if _MEASUREMENT.fullmatch(key) or any(
        isinstance(record.metadata.get(key), float | dict) for record in records
    ):
        return False
    return len(values_of(records, key)) <= min(_MOST_GROUPS, len(records) / 3)


class KeyKind(StrEnum):
    """Only a `condition` can be asked for in a collection."""

    CONDITION = "condition"
    POLICY = "policy"
    CIRCUMSTANCE = "circumstance"
    RESULT = "result"
    COUNTER = "counter"


_WORDS = {
    KeyKind.RESULT: "outcome verdict result success successful succeeded failure failed fail "
    "reward rewards score rating note notes comment comments remark remarks flag flagged regrasp "
    "regrasps retry retries attempts recovered dropped drops collisions collided grasped picked "
    "reached lifted placed inserted stacked slipped completed completion progress duration "
    "intervention interventions done terminated truncated",
    KeyKind.POLICY: "policy checkpoint ckpt algorithm algo architecture train training trained "
    "epoch epochs",
    KeyKind.CIRCUMSTANCE: "operator session dataset sheet seed version date time timestamp "
    "campaign protocol calibration recorder evaluator tester " + " ".join(PERIODS),
}
# These describe whatever they follow or precede: `episode_length`, but `cable_length`.
_WORDS_IF_BARE = {
    KeyKind.RESULT: "stage steps length frames error errors recovery collision timeout",
    KeyKind.POLICY: "model variant method agent step strength",
    KeyKind.CIRCUMSTANCE: "shift robot rig site lab batch run",
}
_COUNTING = (
    "episode ep trial attempt try take test eval scene repeat repetition rep iteration round slot "
    "block rollout row order n no nr num number id idx index count counter in within"
)
_SAYS_LITTLE = (
    f"{_COUNTING} of name type size path serial base total max last final video action guidance vla"
)
_COUNT = re.compile(r"\D?\d+")
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?.*|\d\d?[-/.]\d\d?[-/.]\d{2,4}")


def key_kinds(
    records: Sequence[Grouped], keys: Sequence[str], chosen: Collection[str] = ()
) -> dict[str, KeyKind]:
    """The kind of each key. If some are said to be `chosen`, they alone are conditions.

    Beside a key such as `eval_cell` or `test_condition`, a bare `condition` is that of training.
    """
    kinds = {key: _kind(key, values_of(records, key)) for key in keys}
    conditions = [key for key, kind in kinds.items() if kind is KeyKind.CONDITION]
    if "condition" in conditions and any({"eval", "test"} & {*words(k)} for k in conditions):
        kinds["condition"] = KeyKind.POLICY
    if chosen:
        kinds |= {key: KeyKind.CIRCUMSTANCE for key in keys if kinds[key] is KeyKind.CONDITION}
    return kinds | dict.fromkeys(chosen, KeyKind.CONDITION)


def _kind(key: str, values: Collection[str]) -> KeyKind:
    said = set(words(key))
    if key == "task":
        return KeyKind.CONDITION
    for kind, telling in _WORDS.items():
        if said.intersection(telling.split()):
            return kind
    for kind, telling in _WORDS_IF_BARE.items():
        if (bare := said.difference(_SAYS_LITTLE.split())) and bare.issubset(telling.split()):
            return kind
    if said.issubset(_COUNTING.split()) and all(map(_COUNT.fullmatch, values)):
        return KeyKind.COUNTER
    if all(_DATE.fullmatch(value) for value in values):
        return KeyKind.CIRCUMSTANCE
    # Lighting may be good or bad, but nothing that was set beforehand has failed.
    endings = [value for value in values if value.casefold().startswith(("fail", "succe"))]
    return KeyKind.RESULT if any(outcome_of("", value) for value in endings) else KeyKind.CONDITION
