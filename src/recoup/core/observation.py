"""What a policy is given at one step, as LeRobot and openpi give it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from recoup.core.stream import Picture

STATE, IMAGES = "observation.state", "observation.images."
"""The name of the arm's own state, and the start of each camera's."""
SCENE, WRIST = IMAGES + "scene", IMAGES + "wrist"
PRIVILEGED = "privileged"
"""The stream of what only a simulator knows, and the metadata key of a policy that was shown it."""
INSTRUCTION = "task_text"
"""The metadata key of a task's text, in an attempt whose task is only a short name."""
CHUNK_STEPS = "chunk_steps"
"""The metadata key of the most actions that the policy gave at one decision."""
CAMERA_EVERY = "camera_every"
"""The metadata key of the steps from one picture to the next, where that is more than one."""


@dataclass(frozen=True, eq=False)
class Observation(Mapping[str, NDArray[Any]]):
    """Named arrays and the task's text. A picture is (height, width, 3) bytes in RGB order.

    It holds what a robot could know. A simulator keeps its privileged values apart. For a model
    that reads a history, `before` holds the attempt's steps just before this one, oldest first.
    """

    arrays: Mapping[str, NDArray[Any]]
    task: str = ""
    before: tuple["Observation", ...] = ()

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    @property
    def state(self) -> NDArray[Any]:
        """The arm's own state."""
        return self.arrays[STATE]

    @property
    def pictures(self) -> dict[str, Picture]:
        """Each camera's picture by its whole name, which for a lone one is `observation.image`."""
        return {n: held for n, held in self.arrays.items() if n.startswith("observation.image")}
