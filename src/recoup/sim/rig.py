"""A simulated rig: a task, an operator, cameras and faults, recorded like any real one."""

import contextlib
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from recoup.collect.attempt import Attempt
from recoup.collect.capture import Capture
from recoup.collect.clock import SimulatedClock
from recoup.collect.preflight import PreflightReport
from recoup.collect.preflight.probe import Probe
from recoup.collect.recorder import Recorder
from recoup.core.contract import Contract, StreamSpec
from recoup.core.control import ActionLimits, RunningAttempt, StopReason, run_attempts
from recoup.core.episode import Episode
from recoup.core.errors import UsageError, suggest
from recoup.core.observation import IMAGES, INSTRUCTION, PRIVILEGED, STATE
from recoup.core.senses import Senses, inputs_of, is_privileged, require_inputs
from recoup.core.stream import NS, Floats, Picture
from recoup.core.vocabulary import Role
from recoup.core.world import ACTION, Spaces, Task, World
from recoup.sim.operators import OPERATORS, Operator, operator_named
from recoup.sim.rig_drivers import RANDOM, Driver, Drivers
from recoup.sim.rig_faults import RigFaults
from recoup.sim.rig_sensors import Sensors
from recoup.sim.scenes import GYM_PREFIX, scenes
from recoup.sim.tasks import open_task
from recoup.store.filter import Filter
from recoup.store.record import Record
from recoup.store.store import StoreLike

if TYPE_CHECKING:
    from recoup.sim.staging import Variation

CAMERAS = ("scene", "wrist")

_RESET_S = 5.0
_PREFLIGHT_S = 8.0
_FLASH_LEVELS = 80
_LIGHT_TICKS = 10
_TRIAL_SCENES = 3


class SimulatedRig:
    """`size` is the cameras' (height, width). A `pace` of 1 is real time, and 0 is flat out.

    Unless `privileged`, its state is only the arm's own, as on a real rig.
    """

    def __init__(
        self,
        task: str | Task = "pick-place",
        *,
        cameras: Sequence[str] = (),
        size: tuple[int, int] = (96, 128),
        camera_hz: float = 20,
        faults: RigFaults | None = None,
        pace: float = 0.0,
        clock: SimulatedClock | None = None,
        privileged: bool = True,
    ) -> None:
        for camera in cameras:
            if camera not in CAMERAS:
                raise UsageError(f"There is no camera '{camera}'.", suggest(camera, CAMERAS))
        self.task, self.cameras, self.size = open_task(task), tuple(cameras), size
        self.faults, self.pace, self.privileged = faults or RigFaults(), pace, privileged
        self.faults.check(self.cameras)
        self.clock = clock or SimulatedClock()
        self._steps_per_frame = max(1, round(self.task.spaces.rate_hz / camera_hz))
        self._calibrated_at = datetime.fromtimestamp(self.clock.now_ns() // NS, UTC)
        self._due = 0.0

    @classmethod
    def like(cls, task: str, episode: Episode, *, cameras: bool = True) -> Self:
        """The rig with a simulated episode's state and cameras, which it films at every step."""
        spaces = open_task(task).spaces
        whole = episode.signals(Role.STATE)[0].width == len(spaces.observation)
        if not (cameras and episode.cameras):
            return cls(task, privileged=whole)
        names = [camera.name.removeprefix(IMAGES) for camera in episode.cameras]
        height, width, _ = next(episode.cameras[0].frames.rgb(0, 1)).shape
        rate_hz = spaces.rate_hz
        return cls(task, cameras=names, size=(height, width), camera_hz=rate_hz, privileged=whole)

    @property
    def usual_driver(self) -> str:
        """The expert, or for a Gymnasium task, which no scripted operator knows, `random`."""
        return RANDOM if self.task.name.startswith(GYM_PREFIX) else "expert"

    def contract(self) -> Contract:
        """What this rig records."""
        spaces = self.task.spaces
        signal = partial(StreamSpec, rate_hz=spaces.rate_hz)
        streams = {
            STATE: signal(role=Role.STATE, names=self._columns(spaces)),
            ACTION: signal(
                role=Role.ACTION,
                names=spaces.action,
                quantity=spaces.quantity,
                grippers=spaces.grippers,
            ),
        }
        for camera in self.cameras:
            streams[IMAGES + camera] = StreamSpec(
                role=Role.CAMERA,
                shape=(*self.size, 3),
                rate_hz=spaces.rate_hz / self._steps_per_frame,
                viewpoint="moving" if camera == "wrist" else "fixed",
            )
        health = {"window_s": 0.5}
        return Contract(name=self.task.name, task=self.task.name, streams=streams, health=health)

    def recorder(self, store: StoreLike = None, **options: Any) -> Recorder:
        """A `Recorder` on this rig's clock and, unless given one or a campaign, its contract."""
        metadata = {"robot": "simulated", "calibrated_at": self._calibrated_at}
        own: dict[str, Any] = {"name": "simulated", "contract": self.contract()}
        if options.get("campaign"):
            own, metadata = {}, {"calibrated_at": self._calibrated_at}
        metadata |= options.pop("metadata", None) or {}
        own["rig"] = "simulator"  # so that its preflight never stands for a real rig's
        recorder = Recorder(store, clock=self.clock, metadata=metadata, **own | options)
        if (campaign := recorder.campaign) and campaign.plan.rig.robot != "simulated":
            recorder.close()
            raise UsageError(
                f"Simulated attempts would take the slots of the campaign '{campaign.name}'.",
                'If it is meant for the simulator, say so in its plan: [rig] robot = "simulated".',
            )
        return recorder

    def record(
        self,
        recorder: Recorder,
        driver: Driver | None = None,
        *,
        task: Task | None = None,
        scene: int | None = None,
        faults: RigFaults | None = None,
        helper: Driver | None = None,
        cancel_at: int | None = None,
        mishaps: Sequence["Variation"] = (),
        **options: Any,
    ) -> Attempt:
        """Open an attempt with these `options`, `run` it and close it.

        A retry starts from the same scene as the attempt that it retries. A campaign's slot is
        acted out, with any `mishaps` on top, unless a `task` is given.
        """
        (faults or self.faults).check(self.cameras)
        if not recorder.campaign and not recorder.operator and isinstance(driver, str | Operator):
            options.setdefault("operator", driver if isinstance(driver, str) else driver.name)
        self._require_fit(self.task if task is None else task, driver, helper)
        with recorder.attempt(**options) as attempt:
            staged = self._staged(recorder, attempt, driver, task, mishaps)
            staged |= {} if scene is None else {"scene": scene}
            self.run(attempt, faults=faults, helper=helper, cancel_at=cancel_at, **staged)
        return attempt

    def run(
        self,
        attempt: Attempt,
        driver: Driver | None = None,
        *,
        task: Task | None = None,
        scene: int = 0,
        faults: RigFaults | None = None,
        helper: Driver | None = None,
        cancel_at: int | None = None,
        decide: bool = True,
    ) -> None:
        """Drive an open attempt from the start state `scene`, until it ends or its time is up.

        The `driver` is by default the scripted operator who has the attempt's operator's name, or
        else the `usual_driver`. A `helper` takes over when an intervention is requested, and
        `cancel_at` is the step at which to abort. Without `decide`, the simulator's label is kept
        but the outcome is left to somebody else.
        """
        task = task or self.task
        if driver is None:
            named = str(attempt.metadata.get("operator"))
            driver = named if named in (*OPERATORS, RANDOM) else self.usual_driver
        world = task.start(scene)
        # A retry draws afresh, or it would only repeat the attempt before it.
        rng = np.random.default_rng([scene, zlib.crc32((attempt.retry_of or "").encode())])
        self._require_fit(task, driver, helper)
        known: dict[str, Any] = {"reset_proof": {"scene": scene, "state": world.observation}}
        if hasattr(driver, "act") and is_privileged(inputs_of(driver), task.spaces):
            known[PRIVILEGED] = True
        if not self.privileged and task.spaces.instruction:
            known[INSTRUCTION] = task.spaces.instruction
        attempt.annotate(scene=scene, **known)
        sensors = self._sensors(attempt, world, task.spaces, faults or self.faults, scene)
        running = _RecordedAttempt(self, attempt, task, world, rng, sensors, cancel_at)
        run_attempts(Drivers(driver, helper, attempt, running), [running])
        truth = world.label()
        if decide:
            attempt.finish(**truth.model_dump(exclude_defaults=True))
        elif attempt.running:
            attempt.add_label(truth)
        attempt.stop()
        self.clock.advance(_RESET_S)

    def probe(self, probe: Probe) -> None:
        """Drive a preflight: the arm rests, and a light flashes in view of every camera."""
        world, spaces = self.task.start(0), self.task.spaces
        at_rest = cache(partial(self._render, Senses(world, spaces)))
        sensors = self._sensors(probe, world, spaces, self.faults, 0)

        def shown(camera: str, *, lit: bool) -> Picture:
            return np.minimum(at_rest(camera), 255 - _FLASH_LEVELS) + np.uint8(lit * _FLASH_LEVELS)

        while probe.running:
            sensors.read(partial(shown, lit=probe.flash()))
            probe.log_action(np.zeros(len(spaces.action)))
            for _ in range(_LIGHT_TICKS):  # The light keeps its own time, between the arm's steps.
                probe.flash()
                self.clock.advance(1 / spaces.rate_hz / _LIGHT_TICKS)

    def preflight(self, recorder: Recorder) -> PreflightReport:
        """Run the preflight's checks."""
        with recorder.preflight(_PREFLIGHT_S) as probe:
            self.probe(probe)
        return probe.report

    def authorise(self, recorder: Recorder, driver: Driver = "expert") -> PreflightReport:
        """Run the checks and, if they pass, a nominal trial and a cancelled one."""
        if (report := self.preflight(recorder)).passed:
            for scene in range(_TRIAL_SCENES):
                if self.record(recorder, driver, scene=scene, trial="nominal").outcome == "success":
                    break
            self.record(recorder, driver, scene=0, trial="cancel", cancel_at=self.task.horizon // 3)
        return report

    def serve(self, recorder: Recorder, policies: Mapping[str, Driver] | None = None) -> None:
        """Run under the console, whose user gives the outcomes. A campaign's slots are staged.

        The console may compare two of the `policies`, which by default are the scripted operators.
        """
        scripted = () if self.usual_driver == RANDOM else OPERATORS
        drivers = {name: name for name in scripted} if policies is None else policies

        def run(attempt: Attempt) -> None:
            driver = drivers[attempt.policy] if attempt.policy else None
            self.run(attempt, decide=False, **self._staged(recorder, attempt, driver))

        recorder.serve(run, preflight=self.probe, policies=drivers)

    def _staged(
        self,
        recorder: Recorder,
        attempt: Attempt,
        driver: Driver | None = None,
        task: Task | None = None,
        mishaps: Sequence["Variation"] = (),
    ) -> dict[str, Any]:
        driver = attempt.policy if driver is None else driver
        if recorder.campaign and attempt.slot and task is None and self.usual_driver != RANDOM:
            from recoup.sim.rig_slots import stage_slot  # Gymnasium tasks need no MuJoCo.

            return stage_slot(self.task.name, recorder.campaign, attempt, driver, mishaps)
        return {"driver": driver, "task": task, "scene": self._scene(recorder, attempt)}

    def _scene(self, recorder: Recorder, attempt: Attempt) -> int:
        if repeated := attempt.retry_of or (attempt.slot and attempt.slot.start_from):
            earlier = recorder.store.get(repeated).metadata.get("scene")
            if isinstance(earlier, int):
                return earlier
        number = attempt.slot.seed if attempt.slot else recorder.store.count() - 1
        training = scenes("train", 1_000_000)
        return training[number % len(training)]

    def _columns(self, spaces: Spaces) -> tuple[str, ...]:
        return spaces.observation if self.privileged else spaces.state

    def _require_fit(self, task: Task, *drivers: Driver | None) -> None:
        cameras, spaces = [IMAGES + camera for camera in self.cameras], task.spaces
        for inputs in filter(None, map(inputs_of, drivers)):
            state = self._columns(spaces) if is_privileged(inputs, spaces) else spaces.state
            require_inputs(inputs, cameras=cameras, state=state, source="the rig")

    def _sensors(
        self, take: Capture, world: World, spaces: Spaces, faults: RigFaults, seed: int
    ) -> Sensors:
        links = faults.links(self.cameras, take.now_ns(), seed)
        return Sensors(world, spaces, take, links, self._steps_per_frame, whole=self.privileged)

    def _render(self, senses: Senses, camera: str) -> Picture:
        return senses.picture(IMAGES + camera, *self.size)

    def _pass(self, seconds: float) -> None:
        self.clock.advance(seconds)
        if self.pace:
            self._due = max(self._due + seconds / self.pace, time.monotonic())
            time.sleep(max(0.0, self._due - time.monotonic()))


class _RecordedAttempt(RunningAttempt):
    """Sees through the rig's sensors, logs each action, and takes the rig's time over it."""

    def __init__(
        self,
        rig: SimulatedRig,
        attempt: Attempt,
        task: Task,
        world: World,
        rng: np.random.Generator,
        sensors: Sensors,
        cancel_at: int | None,
    ) -> None:
        super().__init__(world, rng, ActionLimits.of(task.spaces), task.horizon, task=task)
        self._rig, self._attempt, self._sensors = rig, attempt, sensors
        self._step_s, self._cancel_at, self._driven = 1 / task.spaces.rate_hz, cancel_at, 0
        self._truth, self.senses = self.senses, sensors
        self._read: tuple[int, Floats] | None = None

    @property
    def stopped_by(self) -> StopReason | None:
        return super().stopped_by if self._attempt.running else "recorder"

    def sensed(self) -> Floats:
        if self._read is None or self._read[0] != self.world.steps:
            row = self._sensors.read(partial(self._rig._render, self._truth))
            self._read = self.world.steps, row
        return self._read[1]

    def step(self, wanted: Floats, *, decided: bool = False) -> None:
        if self._attempt.paused:
            self.horizon += 1
        else:
            self._driven += 1
        self._attempt.log_action(wanted, self.limits.clip(wanted))
        super().step(wanted, decided=decided)
        self._rig._pass(self._step_s)
        if self._driven == self._cancel_at:
            self._attempt.abort("It was cancelled on purpose.")


def simulate(
    store: StoreLike,
    task: str,
    *,
    attempts: int | None,
    operator: str | None = None,
    cameras: Sequence[str] = (),
    faults: Iterable[str] = (),
    pace: float = 0.0,
    campaign: str | None = None,
    rig: str = "simulator",
) -> list[Record]:
    """Record some attempts, or with None serve the console until it quits, and return them."""
    if campaign and attempts is not None:
        raise UsageError("--campaign is for the console.", "Use `recoup campaign simulate`.")
    if operator not in (None, RANDOM) and attempts is not None:
        operator_named(str(operator))
    simulated = SimulatedRig(task, cameras=cameras, faults=RigFaults.parse(faults), pace=pace)
    who = operator or (None if attempts is None else simulated.usual_driver)
    with simulated.recorder(store, rig=rig, campaign=campaign, operator=who) as recorder:
        with contextlib.suppress(KeyboardInterrupt):
            if attempts is None:
                simulated.serve(recorder)
            for _ in range(attempts or 0):
                simulated.record(recorder)
        recorder.wait()
        return recorder.store.records(Filter(exactly={"session": (recorder.session,)}))
