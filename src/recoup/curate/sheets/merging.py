"""From a sheet's statements to the labels that are news to the store."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import JsonValue

from recoup.curate.sheets.problems import Problems
from recoup.curate.sheets.rows import Statement
from recoup.formats.sheets.cells import is_number, parse_number
from recoup.model.label import Assessment, Label
from recoup.model.resolution import opinions
from recoup.store.record import Record

EVIDENCE = "label sheet "
"""How the evidence of a label from a sheet begins."""

_FIELDS = set(Assessment.model_fields)


def merged(
    statements: Iterable[tuple[str, Statement]], problems: Problems
) -> list[tuple[str, Statement]]:
    """One statement per attempt and author, or per moment in an exported history.

    Rows may add to one another, but not contradict: which one was meant would be a guess.
    """
    kept: dict[tuple[Any, ...], Statement] = {}
    for id, new in statements:
        voice = [new.said.get(name) for name in ("author", "source", "labelled_at")]
        key = (id, *voice, new.line if voice[-1] else None)
        if (first := kept.setdefault(key, new)) is new:
            continue
        pairs = ((first.said, new.said), (first.metadata, new.metadata))
        if differing := [k for a, b in pairs for k in b if k != "note" and a.get(k, b[k]) != b[k]]:
            problems.add(
                new.line,
                f"Line {first.line} is about the same episode and differs in "
                f"{', '.join(differing)}. Keep one row, give each its author, or if they are "
                'separate trials use match = "order" or "new".',
            )
            continue
        notes = dict.fromkeys(filter(None, (first.said.get("note"), new.said.get("note"))))
        first.said |= new.said | ({"note": "\n".join(notes)} if notes else {})
        first.spans += new.spans
        first.metadata |= new.metadata
    return [(key[0], statement) for key, statement in kept.items()]


def edits(record: Record, said: dict[str, Any]) -> dict[str, Any]:
    """What differs from an export of the record, whose other cells are nobody's statement."""
    now = dict(record.assessment) | {"defect": record.defect}
    return {name: value for name, value in said.items() if name not in now or now[name] != value}


def new_metadata(record: Record, metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """The values that the record does not already have, in any spelling that a sheet gives them."""
    now = {**record.metadata, "task": record.task}
    return {k: v for k, v in metadata.items() if _plain(now.get(k)) != _plain(v)}


def is_news(label: Label, earlier: Sequence[Label]) -> bool:
    """False for a label that would change nothing, or that a sheet was the last to state.

    So importing a sheet again does not undo a correction that its author has made since.
    """
    own = [x for x in earlier if (x.author, x.source) == (label.author, label.source)]
    from_sheets = [x for x in own if x.evidence.startswith(EVIDENCE)]
    repeats = [x for x in own if x.time == label.time] if label.time else from_sheets[-1:]
    if any(_statement(x) == _statement(label) for x in repeats):
        return False
    if not own or (label.note and all(label.note != x.note for x in own)):
        return True
    before, after = (opinions(labels)[0] for labels in (own, [*own, label]))
    return before.model_dump(include=_FIELDS) != after.model_dump(include=_FIELDS)


def _statement(label: Label) -> dict[str, Any]:
    said = label.model_dump(include={*_FIELDS, "clears"})
    return said | {"note": label.note.split()}


def _plain(value: JsonValue) -> object:
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    if text.startswith(("[", "{")):
        return "".join(text.split())
    return parse_number(text, ".") if is_number(text) else text.strip()
