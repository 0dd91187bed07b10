"""How well the joints follow their commands."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from recoup.gates.base import Gate, Note, Subject
from recoup.gates.behavioural.causes import unexplained
from recoup.gates.rig.evidence import alignment, gaps, spikes, swings
from recoup.gates.rig.recording import merged
from recoup.gates.signals import amount, finding, largest, recording_of
from recoup.model.finding import Unchecked
from recoup.model.vocabulary import Severity


@dataclass(frozen=True)
class Tracking(Gate):
    """A joint `min_gap` ranges off its command for `min_duration_s`, beyond the rig's habit.

    It fails from `fail_gap` ranges, and warns below that.
    """

    name: ClassVar[str] = "motion.tracking"
    codes: ClassVar[dict[str, str]] = {"motion.tracking": "Joint does not follow its command"}

    min_gap: float = gaps.GAP_SIZE
    fail_gap: float = 0.35
    min_duration_s: float = gaps.GAP_S
    habit_ratio: float = gaps.GAP_RATIO

    def inspect(self, subject: Subject) -> Iterator[Note]:
        recording = recording_of(subject)
        if all(pair.gripper.all() for pair in recording.derive(alignment.pairs)):
            yield Unchecked(gate=self.name, reason="No action column was seen to drive a joint.")
            return
        found = recording.derive(gaps.gaps, self.min_gap, self.min_duration_s, self.habit_ratio)
        if not found or recording.exploring:
            return
        steps = recording.derive(spikes.jumps, spikes.JUMP_SIZE, spikes.HABIT_RATIO)
        jerks = unexplained(recording, steps)
        found = [gap for gap in found if not any(gap.touches(jerk, 0.25) for jerk in jerks)]
        for burst in recording.derive(swings.bursts, swings.USUAL):
            found = [g for g in found if not (g.touches(burst) and g.columns == burst.columns)]
        for kind in (gaps.GAP, gaps.LIMIT):
            for gap in largest(merged([gap for gap in found if gap.kind == kind], 0.5)):
                when = f"for {gap.end_s - gap.start_s:.1f} s from {gap.start_s:.1f} s"
                said = f"is up to {gap.size:.0%} of its usual range from its command {when}"
                severity = Severity.FAIL if gap.size >= self.fail_gap else Severity.WARN
                if kind == gaps.LIMIT:
                    said, severity = f"{said}, at the end of its travel", Severity.INFO
                profile = recording.rig.streams[gap.stream]
                yield finding(self.name, severity, profile, gap, said, unit="ranges")


@dataclass(frozen=True)
class Offset(Gate):
    """A constant difference of `max_degrees`, or in unknown units of `max_share` of the range."""

    name: ClassVar[str] = "motion.offset"
    codes: ClassVar[dict[str, str]] = {"motion.offset": "Leader and follower offset"}

    max_degrees: float = 6.0
    max_share: float = 0.08

    def inspect(self, subject: Subject) -> Iterator[Note]:
        recording = recording_of(subject)
        for offset in gaps.offsets(recording, self.max_degrees, self.max_share):
            unit = recording.rig.streams[offset.kind].unit
            said = (
                f"stays {amount(abs(offset.size))}{f' {unit}' if unit else ''} "
                f"{'above' if offset.size > 0 else 'below'} '{offset.kind}' even at rest, "
                "which points to a calibration offset"
            )
            profile = recording.rig.streams[offset.stream]
            yield finding(
                self.name, Severity.WARN, profile, offset, said, value=offset.size, unit=unit
            )
