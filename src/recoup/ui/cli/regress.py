"""`recoup regress`: freeze known failures, and see whether a policy brings them back."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recoup.core.errors import UsageError
from recoup.core.vocabulary import ExecutorName
from recoup.ui.cli import options
from recoup.ui.cli.filters import filtered, narrowed
from recoup.ui.cli.rollout import (
    BatchWorkersOption,
    BestOfOption,
    PolicyOption,
    StrengthOption,
    ValueOption,
)

if TYPE_CHECKING:
    from recoup.evaluate.regression.result import SuiteResult
    from recoup.evaluate.regression.suite import Suite
    from recoup.store.filter import Filter

Name = Annotated[str, typer.Argument(metavar="SUITE", help="The suite's name.")]
Version = Annotated[str, typer.Argument(metavar="SUITE", help="A name, or NAME@VERSION.")]
Trials = Annotated[int, typer.Option(metavar="N", help="Trials of each case. Suspects get more.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")]
Accept = Annotated[
    str | None, typer.Option(metavar="REASON", help="Begin the history afresh with this run.")
]
Record = Annotated[bool, typer.Option(help="Add the run to the suite's history.")]


@filtered
def freeze(
    name: Name,
    extend: Annotated[
        bool, typer.Option("--extend", help="Add to the suite, as a new version.")
    ] = False,
    store: options.StoreOption = None,
    as_json: options.JsonOption = False,
    *,
    where: "Filter",
) -> None:
    """Freeze real task failures as a suite, with one case for each start state."""
    from recoup.evaluate.regression.freezing import freeze_suite
    from recoup.store.store import Store

    with Store.open(store) as held:
        chosen = narrowed(held, where)
        _print_suite(freeze_suite(name, chosen, extend=extend, store=held), as_json)


def drop(
    name: Name,
    cases: Annotated[list[str], typer.Argument(metavar="CASE...", help="Their attempts' ids.")],
    store: options.StoreOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Make a new version of a suite, without these cases."""
    from recoup.evaluate.regression.freezing import freeze_suite

    _print_suite(freeze_suite(name, (), drop=cases, store=store), as_json)


def ls(store: options.StoreOption = None, as_json: options.JsonOption = False) -> None:
    """List the suites."""
    from recoup.evaluate.regression.result import runs_of
    from recoup.evaluate.regression.suite import list_suites
    from recoup.store.store import Store
    from recoup.ui.report.regression import print_suites

    with Store.open(store) as held:
        suites = list_suites(held)
        if as_json:
            options.print_json({"suites": suites})
        else:
            print_suites(suites, {suite.name: runs_of(held, suite.name) for suite in suites})


def show(
    name: Version, store: options.StoreOption = None, as_json: options.JsonOption = False
) -> None:
    """Show a suite's cases and its runs."""
    from recoup.evaluate.regression.result import runs_of
    from recoup.evaluate.regression.suite import find_suite
    from recoup.store.store import Store
    from recoup.ui.report.regression import print_details

    with Store.open(store) as held:
        suite = find_suite(held, name)
        runs = runs_of(held, suite.name)
    options.print_json(suite.as_json() | {"runs": runs}) if as_json else print_details(suite, runs)


def run(
    name: Version,
    policy: PolicyOption = None,
    operator: Annotated[
        str | None, typer.Option(metavar="NAME", help="Or a scripted operator, such as expert.")
    ] = None,
    value: ValueOption = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="POLICY", help="A policy to beat. Default: the history.")
    ] = None,
    baseline_value: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Steer the baseline with this one.")
    ] = None,
    strength: StrengthOption = None,
    best_of: BestOfOption = None,
    task: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|gym:MODULE:ID",
            help="A robot's task file, or where an environment is registered.",
        ),
    ] = None,
    trials: Trials = 10,
    seed: Annotated[int, typer.Option(metavar="N", help="Picks every random draw.")] = 0,
    label: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The policy's name in the history.")
    ] = None,
    allow_skips: Annotated[
        bool, typer.Option("--allow-skips", help="Pass without starts that cannot be restored.")
    ] = False,
    accept: Accept = None,
    record: Record = True,
    junit: Junit = None,
    overwrite: options.OverwriteOption = False,
    workers: BatchWorkersOption = None,
    executor: options.ExecutorOption = ExecutorName.LOCAL,
    store: options.StoreOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Try a policy on each start, in the simulator or on a robot. Exits with 1 on a regression."""
    from recoup.evaluate.regression.simulator import run_suite
    from recoup.runtime.executor import choose_executor
    from recoup.sim.operators import operator_named
    from recoup.sim.scenes import is_task_file

    if (policy is None) == (operator is None):
        raise UsageError("Something must drive the arm.", "Give either --policy or --operator.")
    _check(junit, overwrite, accept)
    shared: dict[str, Any] = {
        "baseline": baseline,
        "value": value,
        "baseline_value": baseline_value,
        "strength": strength,
        "best_of": best_of,
        "trials": trials,
        "seed": seed,
        "label": label,
        "accept": accept or "",
        "record": record,
        "store": store,
    }
    if task and is_task_file(task):
        from recoup.workflows.suites import run_live_suite

        if policy is None:
            raise UsageError("A scripted operator drives only the simulator.", "Give --policy.")
        result = run_live_suite(name, policy, task=task, **shared)
    else:
        with options.progress_bar("Trying the cases") as progress:
            result = run_suite(
                name,
                policy or operator_named(operator or ""),
                task=task,
                allow_skips=allow_skips,
                executor=choose_executor(executor, workers),
                progress=progress,
                **shared,
            )
    _finish(result, junit, overwrite, as_json)


def plan(
    name: Version,
    campaign: Annotated[str, typer.Argument(help="A new name, such as that of the policy.")],
    trials: Trials = 5,
    like: Annotated[
        str | None,
        typer.Option(
            metavar="PLAN", help="A campaign or plan file whose rig, contract and operators to use."
        ),
    ] = None,
    store: options.StoreOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write a suite as a campaign, in which to try one policy on a real robot."""
    from recoup.evaluate.regression.robot import plan_suite
    from recoup.ui.report.campaign_plan import print_version

    version = plan_suite(name, campaign, trials=trials, like=like, store=store)
    options.print_json(version) if as_json else print_version(version, slots=False)


def results(
    campaign: Annotated[str, typer.Argument(help="From `recoup regress plan`.")],
    baseline: Annotated[
        str | None, typer.Option(metavar="CAMPAIGN", help="One to beat. Default: the history.")
    ] = None,
    confirm: Annotated[bool, typer.Option("--confirm", help="Add slots for suspects.")] = False,
    accept: Accept = None,
    record: Record = True,
    junit: Junit = None,
    overwrite: options.OverwriteOption = False,
    store: options.StoreOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Judge a suite's campaign. Exits with 1 on a regression, and 2 while it is unfinished."""
    from recoup.evaluate.regression.robot import suite_results

    _check(junit, overwrite, accept)
    result = suite_results(
        campaign,
        baseline=baseline,
        confirm=confirm,
        accept=accept or "",
        record=record,
        store=store,
    )
    _finish(result, junit, overwrite, as_json)


def _print_suite(suite: "Suite", as_json: bool) -> None:
    from recoup.ui.report.regression import print_suite

    options.print_json(suite) if as_json else print_suite(suite)


def _check(junit: Path | None, overwrite: bool, accept: str | None) -> None:
    from recoup.runtime.outputs import JUNIT, check_file

    if accept is not None and not accept.strip():
        raise UsageError("The reason is empty.", "Say why this run is the new baseline.")
    if junit:
        check_file(junit, JUNIT, overwrite=overwrite)


def _finish(result: "SuiteResult", junit: Path | None, overwrite: bool, as_json: bool) -> None:
    from recoup.ui.report.regression import print_result, write_junit

    if junit:
        write_junit(result, junit, overwrite=overwrite)
    options.print_json(result) if as_json else print_result(result)
    raise typer.Exit(0 if result.passed else 1 if result.regressed else 2)


regress_app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Freeze known failures, and see whether a policy brings them back.",
)
for command in (freeze, drop, ls, show, run, plan, results):
    regress_app.command()(command)
