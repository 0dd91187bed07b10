"""What a policy acts on: a task, and one scene of it in progress, simulated or real.

A task is a small picklable value. A scene is a number that fixes a start state, so in a simulator
`task.start(scene)` restores that start at any time, in any process.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from recoup.core.contract import Contract
from recoup.core.label import Label
from recoup.core.observation import SCENE
from recoup.core.stream import Floats, Picture
from recoup.core.vocabulary import Quantity

ACTION, EXECUTED = "action", "executed_action"
"""The streams of what a world was told to do, and of what it was really sent."""


@dataclass(frozen=True)
class Spaces:
    """The columns of a task's observations and actions, the actions' limits, and their rate.

    `own` are the columns of the observation that a robot could know of itself, by default all; the
    others are privileged. `cameras` are by their whole names, and `instruction` is the task's text.
    """

    observation: tuple[str, ...]
    action: tuple[str, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    rate_hz: float
    grippers: tuple[int, ...] = ()
    quantity: Quantity = Quantity.UNKNOWN
    own: tuple[int, ...] | None = None
    cameras: tuple[str, ...] = (SCENE,)
    instruction: str = ""

    @property
    def state(self) -> tuple[str, ...]:
        """The columns of the arm's own state."""
        names = self.observation
        return names if self.own is None else tuple(names[column] for column in self.own)

    def state_of(self, observations: Floats) -> Floats:
        """The arm's own state in one observation, or in each of many."""
        return observations if self.own is None else observations[..., list(self.own)]

    @property
    def noise_scale(self) -> Floats:
        """What noise of size 1 means: half of each action's range, and nothing for a gripper."""
        half = np.subtract(self.high, self.low) / 2
        half[~np.isfinite(half)] = 1.0
        half[list(self.grippers)] = 0.0
        return np.asarray(half, dtype=np.float64)


class World(Protocol):
    """One scene in progress. Worlds are independent, and the caller enforces the time limit.

    `succeeded` stays true once the task is done. `ended` means that no more steps are of use.
    A world may also have `failed`: this attempt is lost, but another could follow a withdrawal.
    One with `back(steps)` can withdraw in part: as `withdrawal`, but it undoes only the last
    steps of the path from the scene's start.
    One with several cameras has `picture(camera, height, width)`; otherwise `render` is its camera.
    Where pictures come in a size of their own, `frame(camera)` gives one as it came, or None.
    """

    steps: int
    succeeded: bool
    ended: bool

    @property
    def observation(self) -> Floats:
        """The columns of `Spaces.observation`, as they are now."""

    def step(self, action: ArrayLike) -> None:
        """Apply one action, clipped to the limits."""

    def withdrawal(self) -> Iterator[Floats]:
        """Actions that take the arm home without a reset. `step` each before the next.

        After the last of them, `label` and `failed` speak of a new attempt.
        """

    def render(self, width: int = 128, height: int = 128) -> Picture:
        """A picture of the scene, (height, width, 3) in RGB order."""

    def label(self) -> Label:
        """What truly happened so far: the outcome and, where known, its mode and onset."""


@runtime_checkable
class Task(Protocol):
    """A family of scenes with one goal. Implement it for your own simulator or robot."""

    @property
    def name(self) -> str:
        """The name under which its attempts are kept."""

    @property
    def horizon(self) -> int:
        """The steps that one attempt may take."""

    @property
    def spaces(self) -> Spaces:
        """Its observations and actions."""

    def start(self, scene: int) -> World:
        """The start state with this number."""


def is_live(task: Task) -> bool:
    """Whether it moves something real, which a task says with `live = True`.

    Its scenes then run one at a time in this process, and `start` asks a person for a reset and
    restores nothing. What it does is kept at once, with its pictures. Nothing moves without limits
    of position and speed. `LiveTask` makes such a task of any other.
    """
    return getattr(task, "live", False) is True


def contract_of(task: Task, given: Contract | None = None) -> Contract:
    """The contract that is given, unless it is empty and the task has a `contract` of its own."""
    return given if given and given != Contract() else getattr(task, "contract", Contract())
