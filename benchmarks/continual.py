"""How fast `recoup improve` raises first-attempt success, for its resets.

    python benchmarks/continual.py [--tasks a,b] [--seed N] [--work DIR] [--json]

Both arms start from the guidance benchmark's camera policy, meet the same training scenes, and must
pass the same checks to promote a policy. `far` is `improve` with its defaults. `fine_tuning` adds
no noise and only imitates its successes. It is shown after as many rounds, and after twice the
resets. Each promoted policy then has one unsteered attempt at each test scene.
"""

from dataclasses import replace

import numpy as np
from steering import options as shared
from steering.pipeline import Run
from steering.summary import compare, summarise, table

from recoup.learn.policy import ChunkPolicy
from recoup.runtime.executor import LocalExecutor
from recoup.workflows.improvement.run import improve
from recoup.workflows.improvement.settings import ImproveSettings

FINE_TUNING = {"explore": None, "lean": 0, "update": {"sharpness": 0}}
BASELINES = ("fine_tuning", "fine_tuning_twice_the_resets")


def curve(run, arm, settings, resets):
    """The test result of the policy in use after each round, with what had been spent by then."""
    own = replace(run, work=run.work / f"continual-{arm}")
    own.demonstrations()
    done = improve(
        run.task,
        run.policy,
        ImproveSettings(seed=run.seed, **settings),
        demonstrations=["demonstrations"],
        out=own.folder,
        store=own.folder / "store",
        executor=run.executor,
        resets=resets,
    )
    points, tested = [], run.base()
    for each in done.rounds:
        if each.promoted:
            path = own.folder / f"policy-{each.number}.safetensors"
            tested = own.arm(f"round-{each.number}", lambda at=path: (ChunkPolicy.load(at), {}))
        facts = each.model_dump(include={"promoted", "checks"})
        points.append(tested | each.spent.model_dump() | facts | {"arm": arm, "round": each.number})
    return points


def one_run(run, resets):
    """The final results of each arm, and the points of both curves."""
    far = curve(run, "far", {}, resets)
    tuned = curve(run, "fine_tuning", FINE_TUNING, 2 * resets)
    alike = tuned[min(len(far), len(tuned)) - 1], tuned[-1]
    baselines = [point | {"arm": name} for name, point in zip(BASELINES, alike, strict=True)]
    return shared.logged([run.base(), far[-1], *baselines]), far + tuned


def measure(options, work):
    results, points = [], []
    for run in Run.each(options, work, LocalExecutor(options.workers)):
        finals, along = one_run(run, options.resets)
        results += finals
        points += along
    return {
        "results": results,
        "summary": summarise(results),
        "far_against": {name: compare(results, "far", name) for name in BASELINES},
        "curves": list(curves(points, len(options.seed) * len(options.tasks))),
        "points": points,
    }


def curves(points, runs):
    """Means over the runs, for each round that all of them had."""
    for arm, number in dict.fromkeys((point["arm"], point["round"]) for point in points):
        own = [point for point in points if (point["arm"], point["round"]) == (arm, number)]
        if len(own) == runs:
            keys = ("resets", "steps", "checks", "promoted")
            means = {key: round(np.mean([point[key] for point in own]), 2) for key in keys}
            success = 100 * np.mean([point["successes"] / point["episodes"] for point in own])
            yield {"arm": arm, "round": number, **means, "success": round(success, 1)}


def describe(measured):
    point = (
        "{arm}, round {round}: {success}% after {resets:.0f} resets and {steps:,.0f} steps "
        "({promoted:.0%} promoted, {checks:.0f} rollouts in checks)"
    )
    versus = "far against {name}: {gain:+.1f}, {interval} over episodes, {run_interval} over runs"
    return "\n".join(
        [
            table(measured["summary"]),
            *(point.format(**each) for each in measured["curves"]),
            *(versus.format(name=name, **each) for name, each in measured["far_against"].items()),
        ]
    )


if __name__ == "__main__":
    parser = shared.parser_for_cameras(__doc__)
    parser.add_argument("--resets", type=int, default=336)
    shared.run(parser, parser.parse_args(), measure, describe)
