"""What acts, and what watches it act."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from numpy.random import Generator
from numpy.typing import ArrayLike

from recoup.core.observation import Observation
from recoup.core.stream import Floats


class Policy(Protocol):
    """Anything that proposes action chunks."""

    def act(self, observations: Floats, rngs: Sequence[Generator]) -> Floats:
        """The actions to execute next, (batch, steps, action), for (batch, observation) inputs.

        Row i draws its randomness from `rngs[i]` alone, so that an episode does not depend on the
        others in its batch and two policies can be compared on the same draws.
        """


@dataclass(frozen=True)
class PolicyInputs:
    """What a model reads of an `Observation`.

    `cameras` gives the (height, width) of each by its whole name, and `state` the columns of the
    arm's state, numbered where they have no names. With `language` it reads the task's text.
    `history` is how many steps in a row it reads, the present one included. One that `pads`
    pictures to its own shape is shown them as they came, from a camera that has a size of its own.
    """

    cameras: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    state: tuple[str, ...] = ()
    language: bool = False
    history: int = 1
    pads: bool = False


@runtime_checkable
class CameraPolicy(Protocol):
    """A policy that says what it reads, and is shown observations rather than rows of numbers.

    One that predicts more than it executes may have an attribute `predicted`: all of its last
    `act`, (batch, steps, action). Monitors are shown it, and attempts with pictures keep it.
    """

    @property
    def inputs(self) -> PolicyInputs:
        """What a world must give it."""

    def act(self, observations: Sequence[Observation], rngs: Sequence[Generator]) -> Floats:
        """As `Policy.act`."""


AnyPolicy = Policy | CameraPolicy
"""Either kind. `inputs_of` tells them apart."""

CHUNK, TASK = "policy.chunk", "task"
"""What a monitor's sample may hold beside the streams of the robot.

`CHUNK` is all that the policy last predicted, (steps, action), executed or not. Attempts keep it as
a stream of that name. `TASK` is the task's text.
"""


@dataclass(frozen=True)
class Alarm:
    """A monitor's request for help, at `step` steps into the attempt.

    It has no `probability` if the monitor has none to give, as when it knows successes alone.
    """

    step: int
    probability: float | None
    reason: str = "predicted failure"


class Monitor(Protocol):
    """Watches one attempt at a time, as it happens.

    One with an attribute `cameras` is also shown the latest RGB picture of each that it names.
    In a simulator the sample is an `Observation` with the action in it, and its state is the one
    that the policy is shown, unless the monitor has `inputs` of its own. One that is
    `of_decisions` is shown only the first step of each chunk.
    """

    def reset(self) -> None:
        """Forget the last attempt."""

    def observe(self, sample: Mapping[str, ArrayLike]) -> Alarm | None:
        """Take one step's values by stream name, and raise an alarm or not."""
