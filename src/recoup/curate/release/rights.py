"""Whether attempts meet the rights and privacy that a recipe and their contracts demand."""

from collections.abc import Iterable, Mapping

from pydantic import JsonValue

from recoup.curate.recipe.model import Publishing
from recoup.curate.recipe.values import as_text
from recoup.curate.release.candidate import Problem, attempts
from recoup.model.contract import Rights

TERMS = ("rights", "privacy")


def unmet_rights(
    recipe: Publishing, held: Iterable[tuple[str, str, Mapping[str, JsonValue], Rights]]
) -> list[Problem]:
    """One problem for each unmet demand, given attempts as (id, title, metadata, contract's)."""
    unmet: dict[tuple[str, str, tuple[str, ...]], dict[str, str]] = {}
    for attempt, title, metadata, contract in held:
        for key in TERMS:
            for allowed in filter(None, (getattr(recipe, key), getattr(contract, key))):
                value = "" if metadata.get(key) is None else as_text(metadata[key]).strip()
                if value.casefold() not in (word.casefold() for word in allowed):
                    unmet.setdefault((key, value, allowed), {})[attempt] = title
    return [
        Problem(
            f"export.{key}",
            f"{key.capitalize()} must be {' or '.join(map(repr, allowed))}, but is "
            f"{repr(value) if value else 'not set'} for {attempts(len(named))} "
            f"({', '.join(list(named.values())[:4])}{', ...' if len(named) > 4 else ''}).",
            tuple(named),
        )
        for (key, value, allowed), named in unmet.items()
    ]
