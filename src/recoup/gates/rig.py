"""What a few episodes tell about the rig that recorded them all."""

from collections.abc import Iterable
from dataclasses import dataclass

from recoup.model.contract import Contract
from recoup.model.episode import Episode


@dataclass(frozen=True)
class Rig:
    """The scales, units and meaning of a rig's columns. It is small and picklable."""

    assumptions: tuple[str, ...] = ()


def survey(episodes: Iterable[Episode], contract: Contract) -> Rig:
    """Profile a rig from the signals of episodes that have the same action and state streams."""
    return Rig()
