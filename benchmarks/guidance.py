"""How much guidance from failures improves a frozen policy, on paired test scenes.

    python benchmarks/guidance.py [--tasks a,b] [--seed N] [--arms a,b] [--work DIR] [--json]

For each task and seed: five demonstrations, a diffusion policy, rounds of rollouts, a value
model, and a strength from validation scenes. All data goes through a store, its gates and a
release. With `--work`, results are kept as they come, and a second run goes on from them.

The method was developed on the training and validation scenes of seeds from 100 up.
"""

import time
from dataclasses import replace
from functools import partial

import numpy as np
from steering import controls
from steering.options import logged, parser_for, words
from steering.options import run as report
from steering.pipeline import Run
from steering.summary import compare, summarise, table
from steering.transfer import Transfer

from recoup.runtime.executor import LocalExecutor

TASKS = "pick-place,peg-insert-side,assembly,coffee-pull"
HELD_OUT = "shelf-place,basketball,bin-picking"
ARMS = {
    "guided": lambda run: run.guided(run.value),
    "best_of_n": lambda run: run.guided(run.value, best_of=16),
    "pull_only": controls.pull_only,
    "gradient_only": controls.gradient_only,
    "failures_withheld": controls.failures_withheld,
    "artifacts_mixed_in": controls.artifacts_mixed_in,
}
GROUPS = (*ARMS, "flow", "held_out")
CONTROLS = {
    "guided": ("pull_only", "gradient_only", "failures_withheld", "artifacts_mixed_in"),
    "unseen": ("unseen_pull_only", "unseen_failures_withheld"),
}


def base(run):
    return run.arm("base", lambda: (run.policy, {}))


def one_task(run, arms):
    yield base(run)
    for name, prepare in ARMS.items():
        if name in arms:
            yield run.arm(name, partial(prepare, run))
    if "flow" in arms:
        # The value model is the diffusion policy's: it never sees a rollout of this one.
        flow = replace(run, sampler="flow")
        yield base(flow)
        yield flow.arm("guided", lambda: flow.guided(run.value, flow.validate(run.value)))


def held_out(runs, tasks):
    transfer = Transfer(runs, [replace(runs[0], task=task) for task in tasks])
    arms = {
        "unseen": transfer.unseen,
        "unseen_pull_only": partial(transfer.unseen, max_shift=0),
        "unseen_failures_withheld": transfer.failures_withheld,
        "few_rollouts": transfer.few,
    }
    for run in transfer.held_out:
        yield base(run)
        for name, prepare in arms.items():
            yield run.arm(name, partial(prepare, run))


def decision_cost(run, batch):
    """The CPU milliseconds of an unguided and of a guided decision: medians, timed in turns."""
    policies = run.policy, run.guided(run.value, 0.1)[0]
    states = next(iter(run.demonstrations())).states.take(range(batch), axis=0, mode="wrap")
    rngs = [np.random.default_rng(row) for row in range(batch)]
    times = np.empty((200, 2))
    for turn, which in np.ndindex(times.shape):
        began = time.process_time()
        policies[which].act(states, rngs)
        times[turn, which] = 1000 * (time.process_time() - began)
    plain, guided = np.median(times, axis=0).round(3).tolist()
    return {
        "batch": batch,
        "base_ms": plain,
        "guided_ms": guided,
        "ratio": round(guided / plain, 2),
    }


def measure(options, work):
    executor, results = LocalExecutor(options.workers), []
    for seed in options.seed:
        runs = [Run(t, seed, "diffusion", work, options.episodes, executor) for t in options.tasks]
        for run in runs:
            results += logged(one_task(run, options.arms))
        if "held_out" in options.arms:
            results += logged(held_out(runs, options.held_out))
    costs = [decision_cost(runs[0], batch) for batch in (1, 50)]
    ran = {result["arm"] for result in results}
    leads = [
        {"arm": f"{arm} over {control}", "task": "all", **compare(results, arm, control)}
        for arm, own in CONTROLS.items()
        for control in own
        if {arm, control} <= ran
    ]
    return {"results": results, "summary": summarise(results) + leads, "decision_cost": costs}


def describe(measured):
    line = "A batch of {batch}: {base_ms} ms, guided {guided_ms} ms ({ratio}×)"
    costs = (line.format(**cost) for cost in measured["decision_cost"])
    return "\n".join([table(measured["summary"]), *costs])


def main():
    parser = parser_for(__doc__, TASKS)
    parser.add_argument("--arms", type=words, default=GROUPS[:-1], help=", ".join(GROUPS))
    parser.add_argument("--held-out", type=words, default=HELD_OUT)
    options = parser.parse_args()
    if unknown := set(options.arms) - {"base", *GROUPS}:
        parser.error(f"unknown arms: {', '.join(sorted(unknown))}")
    if "held_out" in options.arms and set(options.held_out) & set(options.tasks):
        parser.error("a held-out task is also learnt from")
    report(parser, options, measure, describe)


if __name__ == "__main__":
    main()
