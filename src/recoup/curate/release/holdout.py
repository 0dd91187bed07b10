"""The trusted holdout: attempts that no training release, and so no tuning, may see."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel, ConfigDict, Field

from recoup.checking.result import EpisodeResult
from recoup.curate.recipe.matching import episode_names
from recoup.curate.recipe.model import Recipe
from recoup.curate.release.candidate import Candidate, Problem, group_of, titles
from recoup.curate.release.splits import blocks, relatives


class Holdout(BaseModel):
    """A declared holdout. Its `episodes` never change.

    Attempts that later join its `groups` (metadata values by key), or that are retries, copies or
    exports of its episodes, are kept from training too, but do not join it. So is all of each of
    the `recordings` inside which its episodes were declared, wherever the boundaries are moved to.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    groups: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    episodes: tuple[str, ...]
    recordings: tuple[str, ...] = ()
    reason: str = ""


def in_groups(result: EpisodeResult, groups: Mapping[str, Sequence[str]]) -> bool:
    """Whether the attempt has one of the listed values under one of the keys."""
    return any(
        (value := group_of(result, key)) is not None
        and any(value.strip().casefold() == held.strip().casefold() for held in values)
        for key, values in groups.items()
    )


def held_out(
    holdouts: Sequence[Holdout], candidates: Sequence[Candidate]
) -> tuple[set[str], set[str]]:
    """The ids in a declared or a contract's holdout, and those of the others that it bars."""
    contracts = {id(c.contract): c.contract for c in candidates}.values()
    by_contract = [contract.holdout for contract in contracts if contract.holdout]
    if not (holdouts or by_contract):
        return set(), set()
    members = {attempt for holdout in holdouts for attempt in holdout.episodes}
    members |= {c.result.id for c in candidates for g in by_contract if in_groups(c.result, g)}
    members |= {c.result.id for c in candidates if c.parent in members}
    touched = members | {recording for holdout in holdouts for recording in holdout.recordings}
    touched |= {c.result.id for c in candidates for h in holdouts if in_groups(c.result, h.groups)}
    barred = {
        id
        for block in blocks(candidates)
        if any(c.result.id in touched or not touched.isdisjoint(relatives(c)) for c in block)
        for candidate in block
        for id in filter(None, (candidate.result.id, candidate.parent))
    }
    return members, barred - members


def guard(
    recipe: Recipe, holdouts: Sequence[Holdout], candidates: Sequence[Candidate]
) -> list[Problem]:
    """Keep the holdout from training, or give it its split in an evaluation release."""
    members, barred = held_out(holdouts, candidates)
    if not (members or barred) and recipe.purpose == "training" and recipe.holdout != "only":
        return []
    asked = {name for selector in recipe.select.walk() for name in selector.episode}
    named = []
    for candidate in candidates:
        result = candidate.result
        if result.id in members and recipe.holdout != "exclude":
            candidate.split = "holdout"
        elif result.id in members or result.id in barred:
            if candidate.left_out is None and not asked.isdisjoint(episode_names(result)):
                named.append(candidate)
            related = "in the holdout" if result.id in members else "related to the holdout"
            candidate.leave_out("holdout", related)
        elif recipe.holdout == "only":
            candidate.leave_out("holdout", "not in the holdout")
        elif recipe.purpose == "evaluation":
            candidate.split = "test"
    if not named or recipe.purpose != "training":
        return []
    return [
        Problem(
            "holdout.leakage",
            f"The recipe asks for {titles(named)} by name, which the holdout keeps from training. "
            "Remove them from [select] episode.",
            tuple(candidate.result.id for candidate in named),
        )
    ]
