"""Records read for planning: what a plan asks of every attempt now, and the rest when asked."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, cast

import msgspec
from msgspec import Raw, Struct, field

from recoup.model.resolution import Resolved
from recoup.model.vocabulary import (
    Behaviour,
    Cause,
    ClockKind,
    Family,
    Outcome,
    Role,
    Route,
    Severity,
    Verdict,
)
from recoup.store.record import Purpose, Record


class _Source(Struct, gc=False):
    path: str
    key: str


class _Stream(Struct, gc=False):
    samples: int
    role: Role
    clock: ClockKind
    rate_hz: float | None
    columns: int | None
    declared_hz: float | None
    longest_step_s: float | None
    names: tuple[str, ...]
    unit: str | None


class _Finding(Struct, gc=False):
    code: str
    family: Family
    severity: Severity
    stream: str | None
    episodes: tuple[str, ...]


class _Contract(Struct, gc=False):
    digest: str


class _Brief(Struct, gc=False):
    """Stands in for a `Record`. Streams, findings and the source have only the fields above."""

    id: str
    index: int | None
    source: _Source
    dataset: str
    steps: int
    duration_s: float
    task: str | None
    metadata: dict[str, Any]
    streams: dict[str, _Stream]
    findings: tuple[_Finding, ...]
    shared: tuple[str, ...]
    overrules: tuple[()]
    retry_of: str | None
    derived_from: str | None
    duplicate_of: str | None
    parent: str | None
    outcome: Outcome
    cause: Cause
    verdict: Verdict
    behaviour: Behaviour
    defect: bool
    negative: bool
    usable: bool
    routes: tuple[Route, ...]
    contract: _Contract | None
    revision: str | None
    reclaimed: bool
    retention: Purpose | None
    raw_measures: Raw = field(name="measures")
    raw_assessment: Raw = field(name="assessment")
    assessment: Any = field(default=None, name="-assessment")
    text: str = field(default="", name="-text")

    @property
    def name(self) -> str:
        if self.parent is not None:
            return str(whole(self).name)
        return self.source.key if self.index is None else str(self.index)

    @property
    def measures(self) -> dict[str, float]:
        return _measures(self.raw_measures)

    def __getattr__(self, name: str) -> Any:
        return getattr(whole(self), name)


_brief = msgspec.json.Decoder(_Brief).decode
_measures = msgspec.json.Decoder(dict[str, float]).decode


def briefs(texts: Iterable[str]) -> Iterator[Record]:
    """Records from their JSON, several times sooner. Those that are labelled alike share that."""
    assessments: dict[bytes, Resolved] = {}
    for text in texts:
        try:
            brief = _brief(text)
            if (said := assessments.get(raw := bytes(brief.raw_assessment))) is None:
                said = assessments[raw] = Resolved.model_validate_json(raw)
        except (
            ValueError,
            msgspec.DecodeError,
        ):  # It has overrules, or names that are not valid Unicode.
            yield Record.model_validate(json.loads(text))
        else:
            brief.assessment, brief.text = said, text
            yield cast("Record", brief)


def whole(result: Any) -> Any:
    """The record that a brief stands for. Anything else is whole already."""
    if not isinstance(result, _Brief):
        return result
    try:
        return Record.model_validate_json(result.text)
    except ValueError:
        return Record.model_validate(json.loads(result.text))
