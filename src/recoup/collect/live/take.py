"""Records the attempts of a live task as they happen, so that a crash loses none."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from recoup.collect.attempt import Attempt
from recoup.collect.clock import StepClock
from recoup.collect.recorder import Recorder
from recoup.core.contract import Contract, StreamSpec
from recoup.core.control import RunningAttempt
from recoup.core.errors import UsageError
from recoup.core.label import Label
from recoup.core.observation import PRIVILEGED, STATE
from recoup.core.policy import CHUNK
from recoup.core.senses import Senses
from recoup.core.stream import Floats
from recoup.core.vocabulary import Quantity, Role
from recoup.core.world import ACTION, Spaces, World

_SIZE = (224, 224)  # For a world whose pictures have no size of their own.


@dataclass(frozen=True)
class Keeping:
    """Where attempts go. The `judge` gives a model's label for one that is kept, or abstains."""

    recorder: Recorder
    clock: StepClock
    judge: Callable[[str], Label | None] | None = None


def described(contract: Contract, spaces: Spaces) -> Contract:
    """The contract, with what the task knows of its streams wherever it says nothing."""
    known = None if spaces.quantity is Quantity.UNKNOWN else spaces.quantity
    grippers = tuple(spaces.action[column] for column in spaces.grippers)
    own: dict[str, dict[str, Any]] = {
        STATE: {"role": Role.STATE},
        ACTION: {"role": Role.ACTION, "quantity": known, "grippers": grippers},
        **{camera: {} for camera in spaces.cameras},
    }
    streams = dict(contract.streams)
    for name, said in own.items():
        stated = streams[name].model_dump(exclude_unset=True) if name in streams else {}
        given = {key: value for key, value in said.items() if value}
        streams[name] = StreamSpec(**given | {"rate_hz": spaces.rate_hz} | stated)
    return contract.model_copy(update={"streams": streams})


class Take:
    """One attempt's recording. It has a row for each step, and a last observation after them.

    A body's world may have `streams`: its pictures as they came, and whatever else it observes.
    Its `extras` are kept too, where they can be, and are given no meaning.
    """

    def __init__(
        self,
        keeping: Keeping,
        running: RunningAttempt,
        body: World,
        metadata: Mapping[str, JsonValue],
        retry_of: str | None,
    ) -> None:
        self._clock, self._running, self._body = keeping.clock, running, body
        self.attempt: Attempt = keeping.recorder.attempt(metadata=metadata, retry_of=retry_of)

    def observed(self) -> None:
        """Record what the body senses now."""
        spaces, row = self._running.spaces, self._body.observation
        columns = dict(zip(spaces.observation, row, strict=True))
        own = {name: columns.pop(name) for name in spaces.state}
        self.attempt.log({STATE: own, **({PRIVILEGED: columns} if columns else {})})
        if not (streams := getattr(self._body, "streams", None)):
            senses = Senses(self._body, spaces)
            streams = {camera: senses.picture(camera, *_SIZE) for camera in spaces.cameras}
        self.attempt.log(streams)
        for name, value in getattr(self._body, "extras", {}).items():
            with suppress(UsageError):  # What a recording has no place for must not stop the robot.
                self.attempt.declare(name, value, Role.OTHER)
                self.attempt.log(name, value)

    def acted(self, action: Floats) -> None:
        """Record an action that was sent, and let its step pass."""
        names, executed = self._running.spaces.action, getattr(self._body, "executed", None)
        self.attempt.log_action(
            dict(zip(names, action, strict=True)),
            None if executed is None else dict(zip(names, executed, strict=True)),
        )
        if (chunk := self._running.predicted) is not None:
            self.attempt.declare(CHUNK, chunk, Role.OTHER)
            self.attempt.log(CHUNK, chunk)
        self._clock.advance(1 / self._running.spaces.rate_hz)
