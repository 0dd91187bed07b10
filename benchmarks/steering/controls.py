"""Guidance that is spoilt on purpose. Each kind gets its own strength from validation."""

from dataclasses import dataclass, replace

import numpy as np

from recoup.learn.experience import load_experience
from recoup.learn.strength import STRENGTHS, best_strength
from recoup.learn.value import ValueSettings
from recoup.learn.value_training import fit_value
from recoup.sim.rollout import roll_out
from recoup.sim.sawyer import SawyerTask, SawyerWorld

MIXED_IN = 45
"""Attempts of each kind. A disturbed one that succeeds all the same is not mixed in."""


def pull_only(run):
    """The pull towards the demonstrations without the gradient, so without any use of rollouts."""
    return _limited(run, max_shift=0)


def gradient_only(run):
    """The same model without the pull. It has still learnt from rollouts that were pulled."""
    return _limited(run, max_pull=0)


def _limited(run, **limits):
    def outcomes(strength):
        policy = run.guided(run.value, strength, **limits)[0]
        rollouts = roll_out(run.task, policy, run.validation_scenes, executor=run.executor)
        return [rollout.succeeded for rollout in rollouts]

    strength, _ = best_strength({strength: outcomes(strength) for strength in (0, *STRENGTHS)})
    return run.guided(run.value, strength, **limits)


def failures_withheld(run):
    """The same model on the successes alone, from which it can still learn how long is left."""
    experience = run.experience()
    return _steered_by(run, experience.only(t for t in experience if not t.negative))


def artifacts_mixed_in(run):
    """The same data, plus broken recordings and disturbed attempts that are taken for negatives."""
    policy, rng = run.guided(run.value)[0], np.random.default_rng(run.seed)
    knocked = run.roll_out(policy, MIXED_IN, 50, 0.1, task=Knocked(run.task))
    cut_short = []
    for rollout in run.roll_out(policy, MIXED_IN, 51, 0.1):
        kept = int(rng.integers(len(rollout.actions) // 4, len(rollout.actions)))
        states, actions = rollout.states[: kept + 1], rollout.actions[:kept]
        cut_short.append(replace(rollout, states=states, actions=actions))
    spoilt = load_experience(
        r.episode() for r in cut_short + [r for r in knocked if not r.succeeded]
    )
    wrong = spoilt.only(replace(trajectory, negative=True) for trajectory in spoilt)
    return _steered_by(run, run.experience() + wrong)


def _steered_by(run, experience):
    value = fit_value(experience, ValueSettings(seed=run.seed))
    return run.guided(value, run.validate(value))


@dataclass(frozen=True)
class Knocked(SawyerTask):
    """Something from outside knocks the object 10 cm away, in the first half of the attempt."""

    def start(self, scene):
        return _KnockedWorld(self, scene)


class _KnockedWorld(SawyerWorld):
    def __init__(self, task, scene):
        super().__init__(task, scene)
        rng = np.random.default_rng([scene, 3])
        self._when, angle = rng.integers(10, task.horizon // 2), rng.uniform(0, 2 * np.pi)
        self._offset = 0.1 * np.array([np.cos(angle), np.sin(angle), 0])

    def step(self, action):
        super().step(action)
        if self.steps == self._when:
            self.move_object(self._offset)
