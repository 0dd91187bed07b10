"""The statistics that a dataset stores for normalisation, against its own values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from recoup.gates.base import Gate, Member, Note, Setting, Sketch, Subject
from recoup.gates.signals import finite_columns
from recoup.model.finding import Finding, Unchecked
from recoup.model.stream import Floats
from recoup.model.vocabulary import Role, Severity

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MOMENTS = ("min", "max", "mean", "std")


@dataclass(frozen=True)
class StoredStatistics(Gate):
    """Tolerances are shares of a column's range.

    A quantile is tested without holding the data: each episode counts its values that lie more
    than the tolerance below and above the stored figure, and those counts add up exactly.
    """

    name = "dataset.statistics"
    codes = {"dataset.statistics": "Stored statistics are wrong"}
    pools_over = "dataset"

    tolerance: float = 0.05
    quantile_tolerance: float = 0.15
    min_share: float = 0.02

    def inspect(self, subject: Subject) -> Iterator[Note | Sketch]:
        sums = {}
        for signal in subject.episode.signals(Role.ACTION, Role.STATE):
            stored = _usable(subject.setting.statistics.get(signal.name, {}), signal.width)
            if stored and (values := finite_columns(signal)).size:
                rows = [values.min(1), values.max(1), values.mean(1), values.var(1)]
                span = np.abs(stored.get("max", rows[1]) - stored.get("min", rows[0]))
                margin = self.quantile_tolerance * span + 1e-6
                for name in (name for name in _QUANTILES if name in stored):
                    rows.append((values < (stored[name] - margin)[:, None]).sum(1))
                    rows.append((values > (stored[name] + margin)[:, None]).sum(1))
                sums[signal.name] = (values.shape[1], np.array(rows, dtype=np.float32))
        if sums:
            yield Sketch(sums)
        elif subject.episode.steps:
            yield Unchecked(gate=self.name, reason="There are no stored statistics to compare.")

    def pool(
        self, members: Sequence[Member], setting: Setting
    ) -> Iterator[tuple[Member | None, Note]]:
        for stream, all_stored in setting.statistics.items():
            parts = [member.sketch[stream] for member in members if stream in member.sketch]
            parts = [part for part in parts if part[1].shape == parts[0][1].shape]
            if not parts:
                continue
            counts = np.array([count for count, _ in parts], dtype=np.float64)
            rows = np.array([rows for _, rows in parts])
            wrong = list(self._wrong(_usable(all_stored, rows.shape[2]), counts, rows))
            if wrong:
                names = ", ".join(name for name, *_ in wrong)
                _, column, stored, truth = wrong[0]
                profile = setting.rig.streams.get(stream)
                named = profile and profile.named and column < len(profile.names)
                where = f"'{profile.names[column]}'" if profile and named else f"column {column}"
                finding = Finding(
                    code="dataset.statistics",
                    severity=Severity.WARN,
                    stream=stream,
                    message=f"The stored {names} would distort normalisation: in {where}, "
                    f"{wrong[0][0]} is stored as {stored:.4g}, but {truth}. Recompute them.",
                    value=stored,
                )
                yield None, finding

    def _wrong(
        self, stored: Mapping[str, Floats], counts: Floats, rows: Floats
    ) -> Iterator[tuple[str, int, float, str]]:
        weights = counts / counts.sum()
        mean = weights @ rows[:, 2]
        std = np.sqrt(weights @ (rows[:, 3] + (rows[:, 2] - mean) ** 2))
        true = dict(zip(_MOMENTS, (rows[:, 0].min(0), rows[:, 1].max(0), mean, std), strict=True))
        allowed = self.tolerance * (true["max"] - true["min"]) + 1e-4 * np.abs(mean) + 1e-6
        for name in (name for name in _MOMENTS if name in stored):
            error = np.nan_to_num(np.abs(stored[name] - true[name]) / allowed, nan=np.inf)
            if error[column := int(error.argmax())] > 1:
                yield name, column, stored[name][column], f"is {true[name][column]:.4g}"
        shares = rows[:, 4:].sum(axis=0, dtype=np.float64) / counts.sum()
        for at, name in enumerate(name for name in _QUANTILES if name in stored):
            excess = shares[2 * at : 2 * at + 2] - [[_QUANTILES[name]], [1 - _QUANTILES[name]]]
            side, column = map(int, np.unravel_index(excess.argmax(), excess.shape))
            if excess[side, column] > self.min_share + 1 / counts.sum():
                where = f"{shares[2 * at + side, column]:.0%} of the values lie far"
                yield name, column, stored[name][column], f"{where} {('below', 'above')[side]} it"


def _usable(stored: Mapping[str, Floats], width: int) -> dict[str, Floats]:
    return {
        name: np.ravel(values)
        for name, values in stored.items()
        if (name in _QUANTILES or name in _MOMENTS) and np.size(values) == width
    }
