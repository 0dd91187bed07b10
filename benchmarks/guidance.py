"""How much guidance from failures improves a frozen camera policy, on paired test scenes.

    python benchmarks/guidance.py [--tasks a,b] [--seed N] [--arms a,b] [--work DIR] [--json]

For each task and seed: demonstrations, a diffusion policy, three rounds of its rollouts, a value
model, and a strength from validation scenes. No model reads a privileged value, and all data goes
through a store, its gates and a release. With `--work`, a second run goes on from the first.

The method was developed on training and validation scenes, of seeds 0 to 2 and 100.
"""

import time
from functools import partial

import numpy as np
from steering import exports
from steering.options import check_arms, logged, parser_for_cameras, words
from steering.options import run as report
from steering.pipeline import Run
from steering.summary import leads, summarise, table
from steering.transfer import held_out

from recoup.core.senses import Senses
from recoup.learn.guidance import BestOfN, Guide, steered
from recoup.learn.retry.update import Update, updated
from recoup.learn.value import ValueSettings
from recoup.learn.value_training import fit_value
from recoup.runtime.executor import LocalExecutor
from recoup.sim.tasks import open_task

HELD_OUT = "shelf-place,basketball,bin-picking"


def no_failures(run):
    """The same method on the same rollouts, less those that failed, at a strength of its own."""
    return run.guided(run.validated(fit_value(run.successes(), ValueSettings(seed=run.seed))))


def taught(run):
    """No guide, but a policy that has learnt its guidance as `improve` teaches it."""
    guide = Guide(run.value, 0.1, run.task)
    return updated(run.policy, run.experience(), guide, Update(), seed=run.seed), {}


def at_its_strength(run, method):
    """Another way of steering, at the strength that was chosen for the gradient."""
    _, notes = run.guided(run.value)
    if not notes["strength"]:
        return run.policy, notes
    return method(run.policy, Guide(run.value, notes["strength"], run.task)), notes


ARMS = {
    "guided": lambda run: run.guided(run.value),
    "no_failures": no_failures,
    "fine_tuned": lambda run: (run.fine_tuned, {}),
    "taught": taught,
    "best_of_n": lambda run: at_its_strength(run, partial(BestOfN, draws=1)),
    "best_noise": lambda run: (BestOfN(run.policy, Guide(run.value, 0, run.task)), {}),
    "successes_alone": exports.successes_alone,
    "tagged": exports.tagged,
    "weighted": exports.weighted,
}
USUAL = "base,guided,no_failures,fine_tuned"
CONTROLS = {
    "guided": ("no_failures", "fine_tuned", "best_of_n", "best_noise"),
    "tagged": ("successes_alone",),
    "weighted": ("successes_alone",),
}


def decision_cost(run):
    """The CPU milliseconds of an unguided and of a guided decision: medians, timed in turns."""
    policies = run.policy, steered(run.policy, Guide(run.value, 0.1, run.task))
    task, rngs = open_task(run.task), [np.random.default_rng(0)]
    seen = [Senses(task.start(0), task.spaces).observe(policies[1].inputs)]
    times = np.empty((200, 2))
    for turn, which in np.ndindex(times.shape):
        began = time.process_time()
        policies[which].act(seen, rngs)
        times[turn, which] = 1000 * (time.process_time() - began)
    plain, guided = np.median(times, axis=0).round(3).tolist()
    return {"base_ms": plain, "guided_ms": guided, "ratio": round(guided / plain, 2)}


def one_task(run, arms):
    yield run.base()
    yield from (run.arm(name, partial(ARMS[name], run)) for name in arms if name in ARMS)


def measure(options, work):
    results, cost, executor = [], None, LocalExecutor(options.workers)
    if set(options.arms) != {"held_out"}:
        for run in Run.each(options, work, executor):
            results += logged(one_task(run, options.arms))
        cost = decision_cost(run) if "guided" in options.arms else None
    for seed in options.seed if "held_out" in options.arms else ():
        results += logged(held_out(options, seed, work, executor))
    summary = summarise(results) + leads(results, CONTROLS)
    return {"results": results, "summary": summary, "decision_cost": cost}


def describe(measured):
    line = "\nA decision: {base_ms} ms, guided {guided_ms} ms ({ratio}×)"
    cost = measured["decision_cost"]
    return table(measured["summary"]) + (line.format(**cost) if cost else "")


if __name__ == "__main__":
    parser = parser_for_cameras(__doc__)
    parser.add_argument("--arms", type=words, default=USUAL, help=", ".join([*ARMS, "held_out"]))
    parser.add_argument("--held-out", type=words, default=HELD_OUT)
    options = parser.parse_args()
    check_arms(parser, options, [*ARMS, "held_out"])
    if "held_out" in options.arms and set(options.held_out) & set(options.tasks):
        parser.error("a held-out task is also learnt from")
    report(parser, options, measure, describe)
