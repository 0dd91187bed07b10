"""The person beside a robot, through all of their desks, and the signals that mean stop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

from recoup.collect.attempt import Attempt
from recoup.collect.console.messages import ConsoleCommand
from recoup.collect.live.desk import STOPS, Desk, Prompt, command
from recoup.core.errors import StoppedError, UsageError

_POLL_S = 0.02
_MOVES = {"start", "take_over"}
_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGTSTP")


class Attendant:
    """`stop` is the word that ends the run, from when it is heard until it is raised.

    A safety stop goes on the `latest` attempt, whether or not that has ended.
    """

    def __init__(self, desks: Sequence[Desk]) -> None:
        self.desks = list(desks)
        self.prompt = Prompt("")
        self.stop: ConsoleCommand | None = None
        self.latest: Attempt | None = None

    def show(self, prompt: Prompt) -> None:
        """Tell every desk."""
        self.prompt = prompt
        for desk in self.desks:
            desk.show(prompt)

    def heard(self) -> list[ConsoleCommand]:
        """What has been said. A stop is also noted."""
        said = [each for desk in self.desks for each in desk.heard()]
        self.stop = self.stop or next((each for each in said if each.verb in STOPS), None)
        return said

    def ask(self, prompt: Prompt) -> ConsoleCommand:
        """Wait for an answer. What was said before the question never sets the robot going."""
        with self.listening():
            early = [said for said in self.heard() if said.verb in {*prompt.verbs} - _MOVES]
            self.raise_if_stopped()
            self.show(prompt)
            while True:
                said, early = early + self.heard(), []
                answer = next((each for each in said if each.verb in prompt.verbs), None)
                if answer and not (self.stop and answer.verb in _MOVES):
                    self.show(Prompt(""))
                    return answer
                self.raise_if_stopped()
                if all(getattr(desk, "closed", False) for desk in self.desks):
                    raise UsageError(
                        "Nobody can be asked: standard input has ended, and there is no console.",
                        "Run it in a terminal, or keep the attempts and use `recoup serve`.",
                    )
                if said:
                    self.show(prompt)
                time.sleep(_POLL_S)

    def raise_if_stopped(self) -> None:
        """End the run, if that was asked for."""
        if stop := self.stop:
            self.stop = None
            if self.latest and stop.verb == "safety_stop":
                self.latest.safety_stop(**stop.label_fields())
            raise StoppedError("The robot was stopped.", "Run the same again to go on.")

    @contextmanager
    def listening(self) -> Iterator[None]:
        """A signal is a stop, which cuts into no write to a motor. A second one interrupts."""

        def note(number: int, frame: FrameType | None) -> None:
            if self.stop:
                self.stop = None
                raise KeyboardInterrupt
            self.stop = command("quit", note=f"It was stopped by {signal.Signals(number).name}.")

        with handling(note):
            yield


@contextmanager
def handling(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Give this handler the signals that would end or suspend the process, and are not ignored."""
    named = [getattr(signal, name) for name in _SIGNALS if hasattr(signal, name)]
    main = threading.current_thread() is threading.main_thread()
    heeded = [n for n in named if main and signal.getsignal(n) not in (signal.SIG_IGN, None)]
    usual = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, earlier in usual.items():
            signal.signal(number, earlier)
