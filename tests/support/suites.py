"""A task of one step whose policies succeed with a chosen chance, and suites of its failures."""

import dataclasses

import gymnasium
import numpy as np

import recoup
from recoup.sim.gym_task import GymTask
from recoup.sim.rollout import roll_out


class Leap(gymnasium.Env):
    """It shows its scene's number, and succeeds if the first actions are positive."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.state = np.array([seed, 0.0])
        return self.state, {}

    def step(self, action):
        self.state = self.state + np.array([0, action[0]])
        return self.state, 0.0, self.state[1] < -2, False, {"success": self.state[1] > 2}


gymnasium.register("Leap-v0", Leap, max_episode_steps=8, disable_env_checker=True)
LEAP = GymTask("Leap-v0", make=Leap, steps=8)


class Chance:
    """Succeeds with the chance `usual`, or with that given for a scene."""

    def __init__(self, usual, scenes=None):
        self.usual, self.scenes = usual, scenes or {}

    def act(self, observations, rngs):
        chances = [self.scenes.get(int(scene), self.usual) for scene in observations[:, 0]]
        signs = [1 if rng.random() < p else -1 for rng, p in zip(rngs, chances, strict=True)]
        return np.multiply.outer(signs, np.linspace(0.3, 0.9, 8))[..., None]


def keep(store, scenes, chance=0, metadata=None, **changes):
    """One attempt at each scene, by default a failure. `changes` are fields of its episode."""
    episodes = [each.episode(metadata) for each in roll_out(LEAP, Chance(chance), scenes)]
    return recoup.keep_episodes(store, [dataclasses.replace(e, **changes) for e in episodes])
