"""How much guidance from failures improves a frozen policy, on paired test scenes.

    python benchmarks/guidance.py [--tasks a,b] [--seed N] [--arms a,b] [--work DIR] [--json]

For each task and seed: five demonstrations, a diffusion policy, three rounds of rollouts, a value
model, and a strength from validation scenes. All data goes through a store, its gates and a
release. With `--work`, results are kept as they come, and a second run goes on from them.

The method was developed on seed 100's training and validation scenes.
"""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from steering import controls
from steering.pipeline import Run
from steering.summary import summarise, table
from steering.transfer import Transfer

from recoup.model.errors import RecoupError
from recoup.runtime.executor import LocalExecutor

TASKS = "pick-place,peg-insert-side,assembly,coffee-pull"
HELD_OUT = "shelf-place,basketball,bin-picking"
ARMS = {
    "guided": lambda run: run.guided(run.value),
    "best_of_n": lambda run: run.guided(run.value, best_of=16),
    "failures_withheld": controls.failures_withheld,
    "artifacts_mixed_in": controls.artifacts_mixed_in,
}
GROUPS = (*ARMS, "flow", "held_out")


def base(run):
    return run.arm("base", lambda: (run.policy, {}))


def one_task(run, arms):
    yield base(run)
    for name, prepare in ARMS.items():
        if name in arms:
            yield run.arm(name, lambda prepare=prepare: prepare(run))
    if "flow" in arms:
        # The value model is the diffusion policy's: it never sees a rollout of this one.
        flow = replace(run, sampler="flow")
        yield base(flow)
        yield flow.arm("guided", lambda: flow.guided(run.value, flow.validate(run.value)))


def held_out(runs, tasks):
    transfer = Transfer(runs, [replace(runs[0], task=task) for task in tasks])
    for run in transfer.held_out:
        yield base(run)
        yield run.arm("unseen", lambda run=run: transfer.unseen(run))
        yield run.arm("few_rollouts", lambda run=run: transfer.few(run))


def decision_cost(run, batch):
    """The CPU milliseconds of an unguided and of a guided decision: medians, timed in turns."""
    policies = run.policy, run.guided(run.value, 0.1)[0]
    states = np.resize(next(iter(run.demonstrations())).states, (batch, run.value.read.numel()))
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

    def collect(arms):
        for result in arms:
            print(*(f"{k}={v}" for k, v in result.items() if k != "outcomes"), file=sys.stderr)
            results.append(result)

    for seed in options.seed:
        runs = [Run(t, seed, "diffusion", work, options.episodes, executor) for t in options.tasks]
        for run in runs:
            collect(one_task(run, options.arms))
        if "held_out" in options.arms:
            collect(held_out(runs, options.held_out))
    costs = [decision_cost(runs[0], batch) for batch in (1, 50)]
    return {"results": results, "summary": summarise(results), "decision_cost": costs}


def main():
    def words(text):
        return text.split(",")

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=words, default=TASKS)
    parser.add_argument("--seed", type=lambda text: list(map(int, words(text))), default="0,1,2")
    parser.add_argument("--arms", type=words, default=GROUPS[:-1], help=", ".join(GROUPS))
    parser.add_argument("--held-out", type=words, default=HELD_OUT)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--work", type=Path, help="a folder in which to keep models and results")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.arms) - {"base", *GROUPS}:
        parser.error(f"unknown arms: {', '.join(sorted(unknown))}")
    if "held_out" in options.arms and set(options.held_out) & set(Transfer.used(options.tasks)):
        parser.error("a held-out task is also learnt from or validated on")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            measured = measure(options, options.work or Path(scratch))
        except RecoupError as error:
            parser.exit(2, f"Error: {error}\n")
    if options.json:
        print(json.dumps(measured))
        return
    print(table(measured["summary"]))
    for cost in measured["decision_cost"]:
        print("A batch of {batch}: {base_ms} ms, guided {guided_ms} ms ({ratio}×)".format(**cost))


if __name__ == "__main__":
    main()
