"""Starting the proxy, and stopping it."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from pydantic import Field

from recoup.checking.contracts import load_contract
from recoup.collect.capture import ClosesOnExit
from recoup.collect.clock import DecisionClock, SystemClock
from recoup.collect.console.messages import ConsoleCommand
from recoup.collect.recorder import Recorder
from recoup.collect.spool import check_name
from recoup.core.contract import Contract
from recoup.core.errors import ModelError, UsageError
from recoup.core.observation import STATE
from recoup.core.policy import Monitor, PolicyInputs
from recoup.core.result import Result
from recoup.core.senses import require_inputs
from recoup.core.settings import Settings, parse_settings
from recoup.formats.openpi import MAX_MESSAGE_BYTES, shown_address
from recoup.runtime.author import default_author
from recoup.runtime.files import PathLike
from recoup.store.store import StoreLike, opened
from recoup.workflows.proxy.alarms import Lookout
from recoup.workflows.proxy.described import described_robot
from recoup.workflows.proxy.inbox import Inbox, ProxyNotice, Tell, problem
from recoup.workflows.proxy.keeper import Keeper
from recoup.workflows.proxy.listener import Listener
from recoup.workflows.proxy.relay import Relay
from recoup.workflows.proxy.steering import Steering

if TYPE_CHECKING:
    from recoup.learn.value import ValueModel

log = logging.getLogger("recoup.proxy")

_MB = 2**20


class _Numbers(Settings):
    port: int = Field(ge=0, le=65535)
    pause_s: float = Field(gt=0)
    buffer_mb: float = Field(gt=0)
    max_message_mb: float = Field(gt=0)
    deadline_ms: float | None = Field(gt=0)
    strength: float | None = Field(ge=0)
    best_of: int | None = Field(ge=2, le=64)


class ProxySummary(Result):
    """The attempts that were kept, and the counts over all that have ended.

    `fallbacks` are the steps at which guidance was late or broke.
    """

    attempts: tuple[str, ...]
    steps: int = 0
    lost_steps: int = 0
    alarms: int = 0
    guided_steps: int = 0
    fallbacks: int = 0


class Proxy(ClosesOnExit):
    """Stands between robots and the openpi server at `upstream`, from now until it is closed.

    Point the robot at `url`. Each rollout joins the dataset `name`, which is also its `policy`,
    with the prompt as its task, or else `task`. `monitor` is a predictor's file, or a function that
    makes a `Monitor`. `value` guides, at the validated strength unless `strength` is given,
    and needs a `contract` with the robot's limits.
    `on_notice` is called from a thread of its own; by default notices are logged.
    """

    def __init__(
        self,
        upstream: str,
        *,
        store: StoreLike = None,
        host: str = "127.0.0.1",
        port: int = 8001,
        name: str | None = None,
        task: str | None = None,
        contract: Contract | PathLike | None = None,
        metadata: Mapping[str, Any] | None = None,
        pause_s: float = 60,
        monitor: Callable[[], Monitor] | PathLike | None = None,
        value: "ValueModel | PathLike | None" = None,
        strength: float | None = None,
        best_of: int | None = None,
        deadline_ms: float | None = None,
        buffer_mb: float = 1024,
        max_message_mb: float = MAX_MESSAGE_BYTES / _MB,
        on_notice: Tell | None = None,
    ) -> None:
        numbers = {key: given for key, given in locals().items() if key in _Numbers.model_fields}
        parse_settings(_Numbers, numbers, "The proxy", UsageError)
        if value is None and (strength, best_of, deadline_ms) != (None, None, None):
            raise UsageError("Guidance needs a value model.", "Give --value FILE.")
        self.upstream = shown_address(upstream)
        own_name = re.sub(r"[^\w.]+", "-", self.upstream.partition("://")[2]).strip("-.")[:100]
        self.name = check_name(name or own_name, "policy")
        self._stop, contract = threading.Event(), load_contract(contract)
        now_ns, task = SystemClock().now_ns, task or contract.task
        with ExitStack() as stack:
            # Whoever is told may be slow, as a terminal that nobody reads is.
            herald = stack.enter_context(ThreadPoolExecutor(1, "recoup-notices"))

            def tell(notice: ProxyNotice) -> None:
                with suppress(RuntimeError):  # A model that hung may speak after the end.
                    herald.submit(_deliver, on_notice or _logged, notice)

            alarms = None if monitor is None else Lookout(_monitors(monitor), tell)
            steering = None
            if value is not None:
                guidance_for = _guidance(value, contract, self.name, task or "", strength, best_of)
                deadline_s = deadline_ms and deadline_ms / 1e3
                steering = Steering(guidance_for, contract, upstream, best_of, deadline_s, tell)
            inbox = Inbox(round(buffer_mb * _MB), tell)
            largest = round(max_message_mb * _MB)
            relay = Relay(upstream, inbox, now_ns, tell, steering, largest)
            self.store = stack.enter_context(opened(store, create=True))

            def new_recorder(clock: DecisionClock) -> Recorder:
                return Recorder(
                    self.store,
                    task=task,
                    contract=contract,
                    name=self.name,
                    rig="proxy",
                    metadata={"policy": self.name, **(metadata or {})},
                    clock=clock,
                    checks="later",
                    on_alert=lambda alert: tell(problem(alert.message)),
                )

            self._keeper = Keeper(inbox, new_recorder, now_ns, tell, alarms, pause_s, self.stop)
            stack.callback(self._keeper.close)
            listener = Listener(host, port, largest, relay.attend, relay.admit)
            stack.callback(listener.close)
            self.url, self.loopback = listener.url, listener.loopback
            self._held = stack.pop_all()

    def __repr__(self) -> str:
        return f"Proxy({self.url!r} to {self.upstream!r})"

    @property
    def summary(self) -> ProxySummary:
        """What it has done so far. It is whole once the proxy is closed."""
        return ProxySummary(attempts=tuple(self._keeper.kept), **self._keeper.counts.copy())

    def send(self, verb: str, **fields: Any) -> None:
        """Give a console's command, such as `success`, for the robot that asked last.

        It returns at once, and a refusal comes as a notice. `start` ends the attempt unlabelled.
        """
        said = {"author": default_author(), **fields, "verb": verb, "sent": time.time()}
        self._keeper.order(parse_settings(ConsoleCommand, said, "The command", UsageError))

    def wait(self) -> None:
        """Return once `stop` is called, or a console says to quit."""
        while not self._stop.wait(0.2):  # A signal that reaches another thread ends no long wait.
            pass

    def stop(self) -> None:
        """Make `wait` return. Any thread may call this."""
        self._stop.set()

    def close(self, error: BaseException | None = None) -> None:
        """End every connection, then record and check all that is waiting."""
        self.stop()
        self._held.close()


def _deliver(to: Tell, notice: ProxyNotice) -> None:
    try:
        to(notice)
    except Exception:
        log.exception("on_notice failed; the proxy goes on.")


def _logged(notice: ProxyNotice) -> None:
    level = logging.WARNING if notice.kind in ("alarm", "problem") else logging.INFO
    log.log(level, "%s", notice.message)


def _monitors(monitor: Callable[[], Monitor] | PathLike) -> Callable[[], Monitor]:
    if callable(monitor):
        return monitor
    from recoup.learn.prediction.model import Predictor

    if not (model := Predictor.load(monitor)).card.inputs.of_decisions:
        raise ModelError(
            "The predictor learnt from every step of a robot, and the proxy sees only decisions.",
            "Train one on attempts from the proxy.",
        )
    return model.monitor


def _guidance(
    value: "ValueModel | PathLike",
    contract: Contract,
    policy: str,
    usual_task: str,
    strength: float | None,
    best_of: int | None,
) -> Callable[[str], Any]:
    from recoup.learn.actions import require_robot
    from recoup.learn.deploy import guidance_for
    from recoup.learn.value import ValueModel

    model = ValueModel.load(value) if isinstance(value, str | os.PathLike) else value
    spaces, columns = described_robot(contract)[0], model.card.columns
    require_robot(model, spaces, "the contract")
    if columns.state_streams == (STATE,):
        require_inputs(
            PolicyInputs(state=columns.state),
            cameras=(),
            state=spaces.observation,
            source="the contract",
            reader="The value model",
        )
    return lambda task: guidance_for(
        model, task or usual_task, policy, "best-of-n" if best_of else "shift", strength
    )
