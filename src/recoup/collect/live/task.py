"""Any task, run on something real with a person beside it."""

import copy
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Self, get_args

from pydantic import JsonValue

from recoup.checking.contracts import load_contract
from recoup.collect.capture import ClosesOnExit
from recoup.collect.clock import StepClock
from recoup.collect.live.attendant import Attendant, handling
from recoup.collect.live.desk import ConsoleDesk, Desk, Prompt, TerminalDesk
from recoup.collect.live.drive import Drive, faults, optional
from recoup.collect.live.outcomes import SuccessRule
from recoup.collect.live.take import Keeping, described
from recoup.collect.live.world import LiveSetting, LiveWorld, OutcomeSource
from recoup.collect.recorder import Recorder
from recoup.core.contract import Contract
from recoup.core.control import withdraw
from recoup.core.errors import StoppedError, UsageError, suggest
from recoup.core.label import Label
from recoup.core.motion import ActionLimits
from recoup.core.observation import INSTRUCTION
from recoup.core.stream import Floats
from recoup.core.world import Spaces, Task, World, contract_of
from recoup.runtime.files import PathLike
from recoup.store.store import StoreLike

HOME = "home"
"""The metadata key of the observation to which the arm is sent between scenes."""

_RIG = "robot"


@dataclass
class _Progress:
    """What a task and its stagings share."""

    drive: Drive | None = None
    keeping: Keeping | None = None
    home: Floats | None = None
    scenes: int = 0


class LiveTask(ClosesOnExit):
    """`body`, such as a `GymTask`, as something real: see [Run on a robot](robot.md).

    It runs at the body's rate, and within the limits in `contract`. A person is asked for each
    reset. Unless they give an outcome first, it comes from `outcomes`: `person`, `rule` (the
    contract's), `judge` (with its `encoder`) or `environment`. `desks` replace the terminal.
    """

    live = True

    def __init__(
        self,
        body: Task,
        *,
        contract: Contract | PathLike | None = None,
        outcomes: OutcomeSource = "person",
        encoder: str | None = None,
        desks: Sequence[Desk] | None = None,
    ) -> None:
        if outcomes not in (known := get_args(OutcomeSource)):
            raise UsageError(f"Outcomes cannot come from '{outcomes}'.", suggest(outcomes, known))
        self.body, self.contract = body, load_contract(contract)
        self.outcomes, self.encoder = outcomes, encoder
        self._attendant = Attendant([TerminalDesk()] if desks is None else desks)
        self._now, self._scene_text = _Progress(), "Reset the scene."

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def name(self) -> str:
        """See `Task.name`."""
        return self.body.name

    @property
    def horizon(self) -> int:
        """See `Task.horizon`."""
        return self.body.horizon

    @property
    def spaces(self) -> Spaces:
        """See `Task.spaces`."""
        return self.body.spaces

    def staging(self, text: str) -> Self:
        """The same task on the same robot, whose request for a reset says how to set the scene."""
        staged = copy.copy(self)
        staged._scene_text = text
        return staged

    def start(self, scene: int) -> LiveWorld:
        """Have the scene reset. A body's world is used again if it has `restart(scene)`."""
        now = self._now
        contract = now.keeping.recorder.contract if now.keeping else self.contract
        rule = SuccessRule(contract, self.spaces) if self.outcomes == "rule" else None
        if optional(self.body, "connect")() and now.drive is None:
            now.drive = Drive(self._world(scene), self.spaces.rate_hz)
        if now.drive and now.home is not None:
            self._go_home(now.drive, now.home, contract)
        now.scenes += 1
        self._ask(f"Scene {now.scenes}. {self._scene_text} Then press Enter or Start.")
        limits = now.drive.limits if now.drive else None
        now.drive = Drive(world := self._world(scene), self.spaces.rate_hz)
        now.drive.limits = limits
        if now.home is None and getattr(self.body, "goes_home", False):
            now.home = world.observation
        home: JsonValue = None if now.home is None else now.home.tolist()
        return LiveWorld(now.drive, self._setting(rule, {"scene": scene, HOME: home}))

    @contextmanager
    def recording(
        self,
        store: StoreLike,
        dataset: str,
        contract: Contract | None = None,
        metadata: Mapping[str, JsonValue] | None = None,
        judge: Callable[[str], Label | None] | None = None,
    ) -> Iterator[None]:
        """Meanwhile, keep each attempt as it runs, and serve the console."""
        clock, desks = StepClock(), self._attendant.desks
        text = self.spaces.instruction if self.spaces.instruction not in ("", self.name) else None
        recorder = Recorder(
            store,
            task=self.name,
            contract=described(contract_of(self, contract), self.spaces),
            name=dataset,
            rig=_RIG,
            metadata={**getattr(self.body, "metadata", {}), INSTRUCTION: text, **(metadata or {})},
            clock=clock,
            checks="background",
        )
        with (
            handling(signal.default_int_handler),
            recorder,
            closing(console := ConsoleDesk(recorder)),
        ):
            self._now.keeping = Keeping(recorder, clock, judge)
            desks.append(console)
            try:
                yield
            finally:
                self._now.keeping = None
                desks.remove(console)

    def remember_home(self, observation: Floats) -> None:
        """Go on from a run that was cut off, and left the arm anywhere."""
        if self._now.home is None and len(observation) == len(self.spaces.observation):
            self._now.home = observation

    def close(self, error: BaseException | None = None) -> None:
        """Let go of the robot. If all went well, it first offers to send the arm home."""
        now = self._now
        drive, now.drive = now.drive, None
        try:
            if error is None and drive and drive.limits and now.home is not None:
                with suppress(StoppedError, UsageError):
                    self._go_home(drive, now.home, self.contract)
        finally:
            with faults():
                optional(drive and drive.world, "close")()
                optional(self.body, "close")()

    def _world(self, scene: int) -> World:
        last = self._now.drive and self._now.drive.world
        with faults():
            world: World = getattr(last, "restart", self.body.start)(scene)
        return world

    def _ask(self, text: str) -> None:
        self._attendant.ask(Prompt(text, ("start",)))

    def _setting(self, rule: SuccessRule | None, metadata: Mapping[str, JsonValue]) -> LiveSetting:
        by_hand, keeping = getattr(self.body, "by_hand", None), self._now.keeping
        return LiveSetting(
            self.spaces, self._attendant, self.outcomes, rule, keeping, by_hand, metadata
        )

    def _go_home(self, drive: Drive, home: Floats, contract: Contract) -> None:
        """In a straight line, once the person has said that the way is clear."""
        limits = drive.limits or ActionLimits.of(self, contract)
        drive.look()
        if limits.towards(home, drive.world.observation):
            self._ask("Clear the way. Enter or Start then sends the arm straight home.")
            drive.look()
            path = limits.towards(home, drive.world.observation)
            withdraw(LiveWorld(drive, self._setting(None, {})), limits, path=path)
