"""Strict settings objects, and one-line errors for the TOML that people write them in."""

import tomllib
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from recoup.core.errors import RecoupError, UsageError, suggest
from recoup.core.metadata import toml_float
from recoup.core.text import decode_text

M = TypeVar("M", bound=BaseModel)


class Settings(BaseModel):
    """A frozen value that refuses keys it does not know."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", populate_by_name=True, allow_inf_nan=False, defer_build=True
    )


def stated(model: BaseModel, names: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """For a brief `repr`: those of these fields that are not at their defaults."""
    for name in names:
        if (value := getattr(model, name)) != type(model).model_fields[name].default:
            yield name, value.value if isinstance(value, Enum) else value


def parse_toml(raw: bytes | str, where: str, error: type[RecoupError]) -> dict[str, Any]:
    """The table in a TOML document, or `error` with the line at fault."""
    text = decode_text(raw) if isinstance(raw, bytes) else raw
    try:
        return tomllib.loads(text, parse_float=toml_float)
    except (tomllib.TOMLDecodeError, RecursionError) as problem:
        remedy = "Correct that line: text goes in quotes, and decimals take a point."
        if any(mark in text for mark in "“”\u2018’\u00a0"):
            remedy = "Replace curly quotes and non-breaking spaces with plain ones."
        raise error(f"{where} is not valid TOML: {problem}.", remedy) from None


def parse_settings(
    model: type[M],
    data: Mapping[str, Any],
    where: str,
    error: type[RecoupError],
    *,
    section: str = "",
) -> M:
    """Validate `data`, naming the first bad key (under `section`) and the nearest good one."""
    try:
        return model.model_validate(data)
    except ValidationError as problems:
        found = problems.errors()
    first = next((p for p in found if p["type"] == "extra_forbidden"), found[0])
    path = [part for part in first["loc"] if not str(part).endswith("]")]
    key = ".".join(filter(None, [section, *map(str, path)]))
    if first["type"] == "extra_forbidden":
        remedy = suggest(str(path[-1]), _keys_at(model, path[:-1]), most=20)
        raise error(f"{where}: unknown key '{key}'.", remedy)
    if first["type"] == "missing":
        raise error(f"{where}: '{key}' is missing.", "Add it.")
    reason = first["msg"].removeprefix("Value error, ").rstrip(".")
    if first["type"] == "value_error":
        stop = "" if reason.endswith("?") else "."
        raise error(f"{where}: {f'{key}: ' if key else ''}{reason}{stop}")
    raise error(f"{where}: '{key}' cannot be {str(first['input'])[:60]!r}.", f"{reason}.")


def settings_from(kind: type[M], pairs: Iterable[str] | None, **named: Any) -> M:
    """Settings from the options that were given, and from `--set` pairs.

    A dotted key changes one setting of a part and keeps its others, which stay unset.
    """
    given = {key: value for key, value in named.items() if value is not None}
    inherited: set[tuple[str, ...]] = set()
    for pair in pairs or ():
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise UsageError(f"--set {pair} has no value.", "Write KEY=VALUE, such as width=128.")
        *parts, last = key.split(".")
        table = given
        usual: object = kind()
        for depth, part in enumerate(parts, 1):
            usual = getattr(usual, part, None)
            if not isinstance(table.get(part), dict):
                own = usual.model_dump(exclude_unset=True) if isinstance(usual, BaseModel) else {}
                table[part] = own
                inherited |= {(*parts[:depth], name) for name in own}
            table = table[part]
        table[last] = text
        inherited -= {(*parts, last)[: depth + 1] for depth in range(len(parts) + 1)}
    settings = parse_settings(kind, given, "The settings", UsageError)
    for *path, name in inherited:
        holder: object = settings
        for part in path:
            holder = getattr(holder, part, None)
        if isinstance(holder, BaseModel):
            holder.model_fields_set.discard(name)
    return settings


def _keys_at(model: type[BaseModel], path: Sequence[int | str]) -> list[str]:
    for part in path:
        field = next(
            (f for name, f in model.model_fields.items() if part in (name, f.alias)),
            None,
        )
        if field is not None:
            model = _model_in(field.annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
