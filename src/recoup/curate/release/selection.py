"""Which attempts a recipe takes, and the reason for each that it does not."""

from collections.abc import Sequence

from recoup.checking.judge import judge
from recoup.checking.result import EpisodeResult, Overrule
from recoup.curate.recipe.matching import Condition, conditions, episode_names, failing
from recoup.curate.recipe.model import Recipe
from recoup.curate.release import lag
from recoup.curate.release.candidate import Candidate, Problem, remaining, titles
from recoup.model.contract import Contract
from recoup.model.resolution import Rule
from recoup.model.vocabulary import FAILURES, SUCCESSES, Outcome, Route, Verdict

_TRIALS = ("nominal", "cancel")


def settle(recipe: Recipe, candidates: Sequence[Candidate]) -> None:
    """Judge again those attempts that the recipe's label rule or lag correction bears on."""
    rule = recipe.labels.disagreement
    ruled: dict[int, Contract] = {}
    for candidate in candidates:
        result, contract = candidate.result, candidate.contract
        repaired: list[Overrule] = []
        if recipe.transform.lag is not None:
            candidate.shifts_s = lag.shifts(recipe.transform.lag, result)
            repaired = lag.repaired(result, candidate.shifts_s)
        if rule not in (None, "exclude") and "outcome" in result.assessment.disputed:
            if id(contract) not in ruled:
                labels = contract.labels.model_copy(update={"disagreement": Rule(rule)})
                ruled[id(contract)] = contract.model_copy(update={"labels": labels})
            contract = ruled[id(contract)]
        if repaired or contract is not candidate.contract:
            candidate.result = judge(result, contract, overrules=(*result.overrules, *repaired))


def select(recipe: Recipe, candidates: Sequence[Candidate]) -> None:
    """Apply the standing rules, then `[select]`, then `[exclude]`."""
    wanted = conditions(recipe.select)
    unwanted = conditions(recipe.exclude, excluding=True)
    takes_defects = any(
        s.defect or Verdict.FAIL in s.verdict or Route.QUARANTINE in s.route
        for s in recipe.select.walk()
    )
    for candidate in candidates:
        result = candidate.result
        if "preflight_trial" in result.metadata or result.metadata.get("trial") in _TRIALS:
            candidate.leave_out("trial", "a preflight trial")
        elif candidate.unavailable or not result.steps:
            candidate.leave_out("recording", candidate.unavailable or "has no recording")
        elif recipe.labels.disagreement == "exclude" and "outcome" in result.assessment.disputed:
            candidate.leave_out("labels.disagreement", "labels disagree on the outcome")
        elif test := _first(wanted, result, holding=False):
            candidate.leave_out(f"select.{test.key}", test.shows(result))
        elif test := _first(unwanted, result, holding=True):
            candidate.leave_out(f"exclude.{test.key}", test.shows(result))
        elif not takes_defects and result.verdict is Verdict.FAIL:
            candidate.leave_out("defect", failing(result, "verdict"))


def _first(tests: Sequence[Condition], result: EpisodeResult, *, holding: bool) -> Condition | None:
    for test in tests:
        if test.holds(result) == holding:
            return test
    return None


def copies_of(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """Each set of attempts that have one recording between them, the first copy first."""
    sets: dict[str, list[Candidate]] = {}
    originals = {c.result.duplicate_of for c in candidates if c.result.duplicate_of}
    for candidate in candidates:
        if candidate.result.duplicate_of or candidate.result.id in originals:
            original = candidate.result.duplicate_of or candidate.result.id
            sets.setdefault(original, []).append(candidate)
    return [copies for copies in sets.values() if len(copies) > 1]


def conflicts(recipe: Recipe, candidates: Sequence[Candidate]) -> list[Problem]:
    """Selected attempts whose exact copy has another outcome, unless that is excluded by name."""
    dismissed = set(recipe.exclude.episode)
    problems = []
    for copies in copies_of(candidates):
        live = [
            copy
            for copy in copies
            if copy.result.outcome is not Outcome.UNKNOWN
            and dismissed.isdisjoint(episode_names(copy.result))
        ]
        if remaining(live) and len({_ending(copy.result.outcome) for copy in live}) > 1:
            said = " and ".join(f"{copy.title} ({copy.result.outcome})" for copy in live[:4])
            problems.append(
                Problem(
                    "duplicate.conflict",
                    f"{said} are duplicates of one recording with conflicting outcomes. Correct "
                    "the wrong label, or name that copy under [exclude] episode.",
                    tuple(copy.result.id for copy in live),
                )
            )
    return problems


def _ending(outcome: Outcome) -> str:
    return "success" if outcome in SUCCESSES else "failure" if outcome in FAILURES else outcome


def drop_duplicates(candidates: Sequence[Candidate]) -> None:
    """Keep one of each set of copies, and an original rather than what was exported from it."""
    for copies in map(remaining, copies_of(candidates)):
        for later in copies[1:]:
            later.leave_out("duplicates", f"a duplicate of {titles(copies[:1])}")
    selected = {candidate.result.id: candidate for candidate in remaining(candidates)}
    for candidate in selected.values():
        origin = selected.get(candidate.result.derived_from or "")
        if origin is not None and origin is not candidate:
            candidate.leave_out("duplicates", f"derived from {origin.title}")
