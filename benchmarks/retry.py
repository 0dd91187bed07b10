"""What a failure-aware retry gains for a camera policy, on paired test scenes with equal steps.

    python benchmarks/retry.py [--tasks a,b] [--seed N] [--arms a,b] [--work DIR] [--json]

The policy and the critic, a value model, are the guidance benchmark's. Each scene allows five
attempts, and as many steps as five time limits and four withdrawals can take. Every arm's first
attempt is the base policy's, unsteered, so one that cannot cut it short runs only where it fails.

`naive_with_data` retries with a policy that was fine-tuned on the critic's successes. `published`
is blame, contrastive adaptation and smoothed perturbation, from home. `ceiling` is the scripted
operator, from where the base policy ended.

The method was developed on training and validation scenes.
"""

from collections import Counter
from dataclasses import dataclass, field

from steering import options as shared
from steering.pipeline import Run, remembered
from steering.summary import leads, summarise, table

from recoup.learn.retry.runner import RetrySettings, retry
from recoup.runtime.executor import LocalExecutor
from recoup.sim.recovery import way_to_finish
from recoup.sim.rollout import roll_out
from recoup.sim.sawyer import LONGEST_WITHDRAWAL
from recoup.sim.tasks import open_task

ATTEMPTS = 5
NAIVE = {"adaptation": None, "perturbation": None}
ARMS = {
    "naive": NAIVE,
    "far": {},
    "naive_with_data": NAIVE,
    "published": {"alarm": 0, "backing": None, "lean": 0, "give_up": 0},
}
CONTROLS = {"far": ("naive", "naive_with_data", "published")}


@dataclass
class OnRetries:
    """Acts as `first` for one time limit's decisions in each scene, and then as `then`."""

    first: object
    then: object
    decisions: int
    made: Counter = field(default_factory=Counter)

    @property
    def inputs(self):
        return self.first.inputs

    def act(self, observations, rngs):
        self.made[rngs[0]] += 1
        actor = self.first if self.made[rngs[0]] <= self.decisions else self.then
        return actor.act(observations, rngs)


def failed_scenes(run):
    first = zip(run.test_scenes, run.base()["outcomes"], strict=True)
    return [scene for scene, outcome in first if outcome == "0"]


def retried(run, arm):
    task, policy = open_task(run.task), run.policy
    steps = ATTEMPTS * task.horizon + (ATTEMPTS - 1) * LONGEST_WITHDRAWAL
    settings = RetrySettings(attempts=ATTEMPTS, steps=steps, **ARMS[arm])
    critic = None if arm.startswith("naive") else run.value
    numbers = run.test_scenes if critic and settings.alarm else failed_scenes(run)
    if arm == "naive_with_data":
        policy = OnRetries(policy, run.fine_tuned, task.horizon // policy.card.settings.execute)
    done = retry(task, policy, numbers, settings, critic=critic, executor=run.executor)
    lost = {each.scene for each in done if not each.succeeded}
    return run.result(arm, [scene not in lost for scene in run.test_scenes]) | {
        "by_attempt": Counter(len(each.tries) for each in done if each.succeeded),
        "gave_up": [each.scene for each in done if each.gave_up],
        "retry_steps": sum(each.steps - each.tries[0].steps for each in done),
    }


def ceiling(run):
    failures = roll_out(run.task, run.policy, failed_scenes(run), executor=run.executor)
    ways = {each.scene: each.succeeded or way_to_finish(each) for each in failures}
    lost = [scene for scene, way in ways.items() if not way]
    return run.result("ceiling", [scene not in lost for scene in run.test_scenes]) | {"lost": lost}


def result(run, arm):
    path = run.folder / f"retry-{arm}-{run.episodes}.json"
    return remembered(path, lambda: ceiling(run) if arm == "ceiling" else retried(run, arm))


def measure(options, work):
    results = shared.logged(
        run.base() if arm == "base" else result(run, arm)
        for run in Run.each(options, work, LocalExecutor(options.workers))
        for arm in dict.fromkeys(("base", *options.arms))
    )
    return {"results": results, "summary": summarise(results) + leads(results, CONTROLS)}


if __name__ == "__main__":
    parser, known = shared.parser_for_cameras(__doc__), [*ARMS, "ceiling"]
    parser.add_argument("--arms", type=shared.words, default="naive,far", help=", ".join(known))
    shared.check_arms(parser, options := parser.parse_args(), known)
    shared.run(parser, options, measure, lambda measured: table(measured["summary"]))
