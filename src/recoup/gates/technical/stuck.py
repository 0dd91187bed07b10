"""A state that stands still in the file while the robot was being driven."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from recoup.gates.base import Gate, Note, Subject
from recoup.gates.rig.evidence.holds import HOLD_S, TRAVEL, holds
from recoup.gates.signals import finding, largest, recording_of
from recoup.model.finding import Unchecked
from recoup.model.vocabulary import Role, Severity


@dataclass(frozen=True)
class Stuck(Gate):
    """Readings that repeat exactly for `min_duration_s` while commands go `min_travel` ranges."""

    name: ClassVar[str] = "stream.stuck"
    codes: ClassVar[dict[str, str]] = {"stream.stuck": "Sensor frozen"}

    min_duration_s: float = HOLD_S
    min_travel: float = TRAVEL

    def inspect(self, subject: Subject) -> Iterator[Note]:
        recording = recording_of(subject)
        if not recording.of(Role.STATE):
            yield Unchecked(gate=self.name, reason="There is no state stream with enough samples.")
            return
        proof = "while the commands move" if recording.of(Role.ACTION) else "and then jumps"
        for hold in largest(recording.derive(holds, self.min_duration_s, self.min_travel)):
            said = f"is frozen for {hold.size:.1f} s from {hold.start_s:.1f} s {proof}"
            profile = recording.rig.streams[hold.stream]
            yield finding(self.name, Severity.FAIL, profile, hold, said, unit="s")
