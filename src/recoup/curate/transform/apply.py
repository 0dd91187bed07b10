"""Makes a released episode from a recording: cut, aligned, rewired and on one grid."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from recoup.curate.recipe.model import Transform
from recoup.curate.transform.relabel import TimeMap
from recoup.curate.transform.sampling import sample, with_end_flags
from recoup.curate.transform.timeline import Timeline, lay_out
from recoup.curate.transform.wiring import Shape, Wire, wire
from recoup.model.episode import Episode
from recoup.model.errors import ReleaseError
from recoup.model.settings import Settings
from recoup.model.stream import NS, Camera, Clock, Signal, Stream, nominal_times
from recoup.model.vocabulary import ClockKind, Quantity, Role

SOURCE_TIME = "recoup.source_time_s"
GAP = "recoup.gap"


class Layout(Settings):
    """What every episode of a release has: one rate, and these streams.

    `source_times` adds each row's time on the source's clock, and `gaps` a flag on the rows that
    bridge a gap.
    """

    rate_hz: float
    streams: dict[str, Shape] = Field(default_factory=dict)
    source_times: bool = False
    gaps: bool = False


@dataclass(frozen=True)
class Changes:
    """What making one episode did to its recording.

    `largest_shift_s` is the furthest that a sample's time moved. `unpaired` counts the steps lost
    because a camera had no picture for them, and `surplus` the pictures without a step.
    """

    altered: bool
    first_step: int
    largest_shift_s: float
    repeated_pictures: int
    bridged_rows: int
    unpaired: int
    surplus: int
    held: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Piece:
    """A released episode, how times in its source map to it, and what was done."""

    episode: Episode
    time_map: TimeMap
    changes: Changes


@dataclass(frozen=True, eq=False)
class Recording:
    """A source episode, ready to be cut into released ones."""

    episode: Episode
    layout: Layout
    transform: Transform
    shifts_s: Mapping[str, float] = dataclasses.field(default_factory=dict)

    @cached_property
    def wires(self) -> dict[str, Wire]:
        """Where each stream of the layout comes from."""
        shapes = {name: Shape.of(s) for name, s in self.episode.streams.items() if len(s)}
        found = wire(shapes, self.transform)
        wires = {}
        for name, shape in self.layout.streams.items():
            if name not in found or (ordered := found[name].ordered_as(shape)) is None:
                why = next((a.reason for n, a in self.episode.absent.items() if n == name), "")
                raise ReleaseError(
                    f"Episode {self.episode.source.key} of {self.episode.source.path} no longer "
                    f"has the '{name}' that was checked. {why}".strip(),
                    "Run `recoup verify`, and restore the files that it names.",
                )
            wires[name] = ordered
        return wires

    @cached_property
    def timeline(self) -> Timeline:
        """The rows of the whole recording."""
        sources = dict.fromkeys(name for wired in self.wires.values() for name in wired.sources)
        resample = self.transform.resample
        return lay_out(self.episode, sources, self.layout.rate_hz, resample, self.shifts_s)

    def cut(self, start_s: float = 0.0, end_s: float | None = None, *, ends: bool = False) -> Piece:
        """The released episode for a half-open stretch of the recording.

        If that `ends` the attempt, its last row takes the closing flags and reward.
        """
        timeline, rate_hz = self.timeline, self.layout.rate_hz
        rows = timeline.rows(start_s, end_s)
        source_s = timeline.times_s[rows]
        bridged = timeline.bridged(rows)
        self._refuse_if_unfit(len(source_s), bool(bridged.any()), start_s)
        grid: dict[str, Any] = {
            "times_ns": nominal_times(len(source_s), rate_hz),
            "clock": Clock(ClockKind.NOMINAL, rate_hz=rate_hz, assumed=self._rate_is_assumed),
        }
        streams = {name: self._stream(name, rows, grid, ends) for name in self.wires}
        for name, values in self._added(rows, bridged).items():
            if name == GAP and isinstance(earlier := streams.get(GAP), Signal):
                values = values | earlier.values[:, 0].astype(bool)
            streams[name] = Signal(name=name, role=Role.OTHER, values=values[:, None], **grid)
        time_map = TimeMap(source_s, rate_hz, from_start=start_s == 0, to_end=end_s is None)
        changes = self._changes(rows, int(bridged.sum()))
        episode = dataclasses.replace(self.episode, streams=streams, absent={}, findings=())
        if changes.altered:
            episode = dataclasses.replace(
                episode,
                labels=tuple(map(time_map.assessment, episode.labels)),
                markers=time_map.markers(episode.markers),
            )
        return Piece(episode, time_map, changes)

    @property
    def _rate_is_assumed(self) -> bool:
        return self.timeline.pacer.stream.clock.assumed

    def _refuse_if_unfit(self, rows: int, bridges: bool, start_s: float) -> None:
        which = f"Episode {self.episode.source.key} of {self.episode.source.path}"
        if not rows:
            raise ReleaseError(
                f"{which} has no moment from {start_s:.2f} s on that all of its streams share.",
                "Exclude it, or leave out the stream that falls short with [transform] drop.",
            )
        if bridges and not self.layout.gaps:
            raise ReleaseError(
                f"{which} has a gap in '{self.timeline.gaps[0].stream}' that the plan did not.",
                "Ingest it again and build a new release.",
            )

    def _stream(self, name: str, rows: slice, grid: dict[str, Any], ends: bool) -> Stream:
        wired, timeline = self.wires[name], self.timeline
        origin = self.episode.streams[wired.origin]
        if isinstance(origin, Camera):
            from recoup.curate.transform.frames import pick_frames  # a plan needs no decoder

            picks = timeline.tracks[origin.name].positions[timeline.places[origin.name][rows]]
            frames = pick_frames(origin.frames, picks, self.transform.image_size)
            return Camera(name=name, frames=frames, viewpoint=origin.viewpoint, **grid)
        method = self.transform.resample.method
        parts = {source: self._signal(source) for source in wired.sources}
        sampled = {
            source: with_end_flags(part, sample(timeline, source, rows, method), ends=ends)
            for source, part in parts.items()
        }
        quantities = {part.quantity for part in parts.values()}
        grippers = tuple(
            position
            for position, column in enumerate(wired.columns)
            if column.position in (parts[column.stream].grippers or ())
        )
        plain = self._is_plain(wired)
        return Signal(
            name=name,
            role=wired.role,
            values=sampled[wired.origin]
            if plain
            else np.column_stack([sampled[c.stream][:, c.position] for c in wired.columns]),
            names=self.layout.streams[name].names,
            quantity=quantities.pop() if len(quantities) == 1 else Quantity.UNKNOWN,
            unit=wired.unit,
            grippers=grippers if any(p.grippers is not None for p in parts.values()) else None,
            declared_shape=origin.declared_shape if plain else None,
            **grid,
        )

    def _signal(self, name: str) -> Signal:
        signal = self.episode.streams[name]
        assert isinstance(signal, Signal)
        return signal

    def _is_plain(self, wired: Wire) -> bool:
        width = getattr(self.episode.streams[wired.origin], "width", 0)
        return [column[:2] for column in wired.columns] == [(wired.origin, i) for i in range(width)]

    def _added(self, rows: slice, bridged: NDArray[np.bool_]) -> dict[str, NDArray[Any]]:
        added: dict[str, NDArray[Any]] = {}
        if self.layout.source_times:
            pacer = self.timeline.pacer
            picks = pacer.positions[self.timeline.places[pacer.stream.name][rows]]
            added[SOURCE_TIME] = pacer.stream.times_ns[picks] / NS
        if self.layout.gaps:
            added[GAP] = bridged
        return added

    def _changes(self, rows: slice, bridged_rows: int) -> Changes:
        timeline = self.timeline
        source_s = timeline.times_s[rows]
        regular_s = source_s[0] + np.arange(len(source_s)) / timeline.rate_hz
        tracks = timeline.tracks.items()
        places = {name: timeline.places[name][rows] for name, _ in tracks}
        moved_s = [np.abs(t.times_s[places[n]] - regular_s).max() for n, t in tracks if t.binds]
        cameras = {n: t.stream for n, t in tracks if isinstance(t.stream, Camera)}
        spare = [camera.frames.count() - len(camera) for camera in cameras.values()]
        steps = len(timeline.pacer.stream)
        paired = min([steps, *(min(len(c), c.frames.count()) for c in cameras.values())])
        same_streams = self.wires.keys() == self.episode.streams.keys() and all(
            wired.origin == name and self._is_plain(wired) for name, wired in self.wires.items()
        )
        same_rows = timeline.in_step and len(source_s) == steps and not any(spare)
        added = self.layout.source_times or self.layout.gaps or self.transform.image_size
        return Changes(
            altered=bool(added or not (same_streams and same_rows)),
            first_step=int(timeline.pacer.positions[places[timeline.pacer.stream.name][0]]),
            largest_shift_s=float(max(moved_s)),
            repeated_pictures=sum(int((np.diff(places[name]) == 0).sum()) for name in cameras),
            bridged_rows=bridged_rows,
            unpaired=steps - paired if timeline.in_step else 0,
            surplus=max([0, *spare]),
            held=timeline.held,
        )
