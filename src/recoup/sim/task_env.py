"""A task as a Gymnasium environment, for wrappers and the recorder."""

from typing import Any

import gymnasium
import numpy as np

from recoup.model.stream import Floats, Picture
from recoup.sim.tasks import Task, World, open_task, scenes


class TaskEnv(gymnasium.Env[Floats, Floats]):
    """`reset(seed=n)` starts scene n, which is then `world`. The reward is 1 on success."""

    world: World

    def __init__(self, task: str | Task) -> None:
        self.task = open_task(task)
        spaces = self.task.spaces
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": spaces.rate_hz}
        self.render_mode = "rgb_array"
        width = len(spaces.observation)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (width,), np.float64)
        self.action_space = gymnasium.spaces.Box(
            np.array(spaces.low), np.array(spaces.high), dtype=np.float64
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        """Start the scene `seed`, or a random training scene."""
        super().reset(seed=seed)
        scene = int(self.np_random.choice(scenes("train", 10_000))) if seed is None else seed
        self.world = self.task.start(scene)
        return self.world.observation, {"scene": scene}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        """One step. It is truncated at the task's horizon."""
        world = self.world
        world.step(action)
        late = world.steps >= self.task.horizon and not world.ended
        info = {"success": world.succeeded}
        return world.observation, float(world.succeeded), world.ended, late, info

    def render(self) -> Picture:
        """The world's usual picture."""
        return self.world.render()
