"""Where a picture stands still, and whether the robot says that it should not.

A codec leaves small differences between copies of one picture, so stillness is tried at several
tolerances. Stillness alone proves nothing: it takes a jump to catch up at its end, or a robot that
was plainly in view and went on moving.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from recoup.gates.video.footage import DRIFT_FRAMES, Footage
from recoup.model.statistics import runs
from recoup.model.stream import Floats

Mask = NDArray[np.bool_]

NOISE = 3.0
"""The change, in grey levels, that sensor and codec noise can explain."""

_TOLERANCES = (8.0, 4.0, 2.0, 1.0, 0.25)
_EXACT = 0.1
_LONGEST_REPEAT = 8
_EDGE = 3


@dataclass(frozen=True)
class Hold:
    """Frames `start` up to `stop` show one picture, to within `level` grey levels."""

    start: int
    stop: int
    level: float

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def steps(self) -> slice:
        """The frames that repeat the one before."""
        return slice(self.start + 1, self.stop)

    def overlaps(self, other: "Hold") -> bool:
        """Whether the two share a frame."""
        return self.start < other.stop and other.start < self.stop


def repeats(change: Floats) -> Mask:
    """The frames that barely differ from the one before, between others that differ a lot."""
    found = np.zeros(len(change), dtype=bool)
    inside = change[1:-1]
    for length in range(1, min(_LONGEST_REPEAT, len(change) - 2) + 1):
        around = np.minimum(change[: -length - 1], change[length + 1 :])
        starts = np.flatnonzero((inside < 0.3 * around) & (around > NOISE))
        found[(starts[:, None] + 1 + np.arange(length)).ravel()] = True
        inside = np.maximum(inside[:-1], change[length + 1 : -1])
    return found


def holds(footage: Footage, change: Floats, least: int) -> Iterator[Hold]:
    """Runs of at least `least` frames of one picture, the loosest first. They may overlap."""
    seen = set()
    for tolerance in _TOLERANCES:
        for first, stop in runs(change <= tolerance):
            if stop - first + 1 < least or (first, stop) in seen:
                continue
            seen.add((first, stop))
            steps, drift = change[first:stop], footage.drift[first - 1 + DRIFT_FRAMES : stop]
            # Slow motion adds up over a few frames, and noise does not.
            if np.median(drift) > 2 * np.median(steps) + 1 if drift.size else steps.max() > 1:
                continue
            quiet = np.flatnonzero(steps <= 3 * np.quantile(steps, 0.75) + _EXACT)
            level = float(np.quantile(steps, 0.9))
            hold = Hold(first - 1 + int(quiet[0]), first + int(quiet[-1]) + 1, level)
            if len(hold) >= least:
                yield hold


def ends_in_jump(hold: Hold, change: Floats) -> bool:
    """Whether the picture catches up all at once, further than it goes in the frames after."""
    if hold.stop >= len(change) or not (jump := change[hold.stop]) > max(4 * hold.level, NOISE):
        return False
    after = np.nan_to_num(change[hold.stop + 1 : hold.stop + 1 + _EDGE]).max(initial=0)
    # A keyframe can refresh a still scene by a few levels, but the scene stays still afterwards.
    goes_on = after > 2 * hold.level + _EXACT or jump > 4 * NOISE
    return bool(jump > 1.8 * after and goes_on)


def expected_change(change: Floats, speeds: Floats, known: Mask) -> Floats:
    """The change that each frame should show, from how each joint showed in the `known` frames."""
    from scipy.optimize import nnls

    rows = np.flatnonzero(known & ~np.isnan(change))
    rows = rows[:: len(rows) // 2000 + 1]
    if len(rows) < 2 * _EDGE:
        return np.zeros(len(change))
    try:
        weights = nnls(speeds[:, rows].T, _recent(change)[rows])[0]
    except RuntimeError:
        return np.zeros(len(change))
    # A joint that hardly moved in those frames must not be extrapolated.
    return np.asarray(weights @ np.minimum(speeds, speeds[:, rows].max(axis=1, keepdims=True)))


def hides_motion(
    hold: Hold, footage: Footage, change: Floats, expected: Floats, least: int, margin: int
) -> bool:
    """Whether at least `least` frames should have changed a lot, and the camera did not fade out.

    A robot that leaves the view does so gradually, and leaves the sensor's noise behind. `margin`
    frames at each end are left out, for the lag between the two.
    """
    visible = max(4 * hold.level, NOISE)
    if np.count_nonzero(expected[hold.steps][margin : len(hold) - 1 - margin] > visible) < least:
        return False
    first, last = hold.start + 1 + margin, hold.stop - margin
    edges = [
        (slice(max(0, hold.start - 1), hold.start + 1), slice(first, first + _EDGE)),
        (slice(hold.stop, hold.stop + 2), slice(last - _EDGE, last)),
    ]
    for outside, inside in edges:
        seen, due = np.nan_to_num(change[outside]).max(initial=0), expected[outside].max(initial=0)
        goes_on = expected[inside].max(initial=0) > max(visible, 0.4 * due)
        if seen > max(visible, 0.5 * due) and goes_on:
            return True
    noise = np.fmin(change, footage.drift)
    others = np.delete(noise, hold.steps)
    quiet = others[others < visible]
    if len(quiet) < 2 * _EDGE or np.count_nonzero(others > visible) < max(
        4 * least, len(quiet) / 2
    ):
        return False
    return bool(np.quantile(quiet, 0.1) > 2 * _EXACT and is_exact(noise[hold.steps]))


def is_exact(noise: Floats) -> bool:
    """Whether most of these frames are copies, without even a sensor's noise."""
    return bool(np.mean(noise < _EXACT) > 0.5)


def _recent(change: Floats) -> Floats:
    """The mean over three frames, which bridges a repeated one."""
    return np.asarray(sliding_window_view(np.pad(np.nan_to_num(change), 1), 3).mean(axis=1))
