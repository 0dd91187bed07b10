"""The predictor, on recordings and live: a memory, small networks and an alarm threshold.

The memory of the successes gives novelty, which is all that there is until failures have been seen.
Then networks join it, and a calibration weighs the two into a risk. Each network learns without one
fold of the groups, and the scores on that fold set the calibration and the threshold. A new attempt
is scored by the mean over the folds. Each fold gives these signs, the first three from its network:

    outcome    will this attempt end in the target?
    trouble    has it gone wrong yet, or is it about to? (learnt from marked onsets)
    remaining  how long until it succeeds, if it does? (without networks, the nearest success's)
    novelty    how unlike the successes is it?
"""

from collections import deque
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from recoup.core.episode import Episode
from recoup.core.errors import ModelError
from recoup.core.policy import CHUNK, TASK, Alarm
from recoup.core.stream import Floats
from recoup.core.vocabulary import PICTURES
from recoup.learn.files import Model, ModelSummary
from recoup.learn.fitting import Ensemble
from recoup.learn.prediction.calibration import KNOTS, calibrated, conformal_threshold, least_logits
from recoup.learn.prediction.card import PredictorCard, PredictorSettings
from recoup.learn.prediction.cases import tie_hash
from recoup.learn.prediction.inputs import (
    InputSteps,
    features_per_column,
    held,
    side_by_side,
    summarise,
)
from recoup.learn.prediction.novelty import Course, Memory, Watch
from recoup.learn.prediction.risk import Risk, score_of

OUTCOME, TROUBLE, REMAINING, NOVELTY = range(4)
HEADS = 3
_CLOCK_STEPS = 16
ROWS_AT_ONCE = 1024

_PATIENCE_S = 1.0
_NOVEL = "unlike the successes"
_REMEDY = "Log the streams that the model was trained on, under the same names."


class Predictor(Model):
    """Gives the risk of failure or of a takeover, or else novelty, from the steps so far."""

    kind = "predictor"
    card_type = PredictorCard
    card: PredictorCard
    centre: Tensor
    gain: Tensor
    picture_axes: Tensor
    calibration: Tensor
    peaks: Tensor
    ties: Tensor
    tie_folds: Tensor

    def __init__(self, card: PredictorCard) -> None:
        super().__init__()
        self.card = card
        settings = card.settings
        seen = settings.camera_columns if card.picture_width else 0
        features = (card.inputs.columns + seen) * features_per_column(card.windows)
        self.memory = Memory(card.memory, card.inputs.columns + seen) if card.memory else None
        if card.measure == "risk":
            self.steps = _network(settings, features + _CLOCK_STEPS + 1)
            self.first_step = _network(settings, features + _CLOCK_STEPS + 1)
        for name, shape in {
            "centre": (features,),
            "gain": (features,),
            "picture_axes": (card.picture_width, seen),
            "calibration": (KNOTS, len(self.weighed) + 1),
            "peaks": (card.successes,),
        }.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("ties", torch.zeros(card.ties, dtype=torch.int64))
        self.register_buffer("tie_folds", torch.zeros(card.ties, dtype=torch.uint8))

    def score(self, episode: Episode, *, false_alarm: float | None = None) -> Risk:
        """The risk over a recording. Another `false_alarm` rate needs no new training."""
        steps = self.card.inputs.read(episode)
        return self.risk(steps.times_s, self.signs(steps), self.threshold_logit(false_alarm))

    def monitor(
        self, *, false_alarm: float | None = None, rate_hz: float | None = None
    ) -> "RiskMonitor":
        """For `Recorder(monitor=...)`. `rate_hz` is the loop's, if not that of the recordings."""
        return RiskMonitor(self, false_alarm, rate_hz)

    @property
    def threshold(self) -> float:
        """The score above which the alarm sounds, at its own false-alarm rate."""
        return float(score_of(self.threshold_logit(), self.card.measure))

    @property
    def weighed(self) -> list[int]:
        """The signs that the calibration takes."""
        return [OUTCOME, TROUBLE, NOVELTY] if self.card.memory else [OUTCOME, TROUBLE]

    def summary(self) -> ModelSummary:
        """With its `threshold`."""
        return super().summary().model_copy(update={"threshold": self.threshold})

    def threshold_logit(self, false_alarm: float | None = None) -> float:
        """The logit that this share of successes exceed at some step."""
        rate = self.card.settings.false_alarm if false_alarm is None else false_alarm
        return conformal_threshold(self.peaks.numpy(), rate)

    def fold_of(self, ties: Iterable[str]) -> int | None:
        """The fold of an attempt's group, or None if the model never saw that group."""
        known = self.ties.numpy()
        for wanted in map(tie_hash, ties):
            if (place := int(known.searchsorted(wanted))) < len(known) and known[place] == wanted:
                return int(self.tie_folds[place])
        return None

    def columns(self, steps: InputSteps) -> Floats:
        """The signals, beside the main components of the latest pictures."""
        if steps.pictures is None:
            return steps.signals
        latest = np.arange(len(steps.signals)) // self.card.inputs.camera_every
        return np.hstack([steps.signals, (steps.pictures @ self.picture_axes.numpy())[latest]])

    def course(self, steps: InputSteps) -> Course:
        """What the memory takes of an attempt."""
        gaps = np.zeros(len(steps.times_s)) if steps.disagreement is None else steps.disagreement
        return Course(steps.task, self.filled(self.columns(steps)), gaps)

    def features(self, steps: InputSteps) -> Tensor:
        """The networks' input at each step."""
        summaries = summarise(self.filled(self.columns(steps)), self.card.windows)
        return self.scaled(summaries, np.arange(len(summaries), dtype=np.float64))

    def signs(self, steps: InputSteps) -> Floats:
        """(folds, steps, signs) of an attempt."""
        recalled = self.memory.recall(self.course(steps)) if self.memory else None
        return self.joined(self.features(steps) if self.card.measure == "risk" else None, recalled)

    def joined(self, features: Tensor | None, recalled: tuple[Floats, Floats] | None) -> Floats:
        """The signs, from the networks' `features` and from what a `Watch` has `recalled`."""
        novelty, left = recalled or (0.0, 0.0)
        if features is None:
            return np.stack(np.broadcast_arrays(0, 0, left / self.card.usual_steps, novelty), -1)
        heads = self.heads(features)
        return np.dstack([heads, np.broadcast_to(novelty, heads.shape[:2])])

    def first_steps(self, steps: InputSteps, signs: Floats) -> Floats:
        """For each fold, the baseline's score from the first step alone."""
        if self.card.measure == "novelty":
            return signs[:, 0, NOVELTY]
        summary = summarise(self.filled(self.columns(steps)[:1]), self.card.windows)
        return self.heads(self.scaled(summary, np.zeros(1)), first=True)[:, 0, OUTCOME]

    def filled(self, columns: Floats) -> Floats:
        """With its usual value wherever a column has had none yet."""
        return np.where(np.isnan(columns), self.centre.numpy()[: columns.shape[-1]], columns)

    def scaled(self, summaries: Floats, step: Floats) -> Tensor:
        """Standardised, with outliers drawn in, and beside the time since the start."""
        standard = np.arcsinh((summaries - self.centre.numpy()) * self.gain.numpy())
        elapsed = step[:, None] / self.card.usual_steps
        clock = np.clip(elapsed * _CLOCK_STEPS - np.arange(_CLOCK_STEPS), 0, 1) * 2 - 1
        joined = np.hstack([standard, clock, np.arcsinh(2 * elapsed - 1)])
        return torch.from_numpy(joined.astype(np.float32))

    def heads(self, features: Tensor, *, first: bool = False) -> Floats:
        """(networks, steps, heads). `first` asks the baseline, which knows only first steps."""
        network, folds = self.first_step if first else self.steps, self.card.settings.folds
        with torch.inference_mode():
            parts = torch.split(features, ROWS_AT_ONCE)
            each = [network(part.expand(folds, -1, -1)) for part in parts]
        return np.asarray(torch.cat(each, dim=1).numpy(), dtype=np.float64)

    def risk(
        self, times_s: Floats, signs: Floats, threshold_logit: float, fold: int | None = None
    ) -> Risk:
        """The risk by the folds' mean, or by one alone, whose threshold may be a little higher."""
        chosen = signs.mean(axis=0) if fold is None else signs[fold]
        threshold_logit += 0 if fold is None else self.card.smoothing
        step = np.arange(len(chosen), dtype=np.float64)
        return Risk(times_s, *self.interpreted(chosen, step), threshold_logit, self.card.measure)

    def interpreted(self, signs: Floats, step: Floats) -> tuple[Floats, Floats]:
        """The calibrated log-odds, or else the log novelty, and the seconds to success."""
        remaining_s = np.maximum(signs[:, REMAINING], 0) * self.card.usual_s
        if self.card.measure == "novelty":
            return signs[:, NOVELTY], remaining_s
        elapsed = step / self.card.usual_steps
        logits = calibrated(self.calibration.numpy(), signs[:, self.weighed], elapsed)
        if self.card.most_novel is not None:
            logits = np.maximum(logits, least_logits(signs[:, NOVELTY], self.card.most_novel))
        return logits, remaining_s


def _network(settings: PredictorSettings, inputs: int) -> nn.Sequential:
    folds, width = settings.folds, settings.width
    return nn.Sequential(
        Ensemble(folds, inputs, width, gain=2.0),
        nn.SiLU(),
        Ensemble(folds, width, width),
        nn.SiLU(),
        Ensemble(folds, width, HEADS),
    )


class RiskMonitor:
    """Raises an alarm each time the score rises past the `threshold`.

    `score`, `risk` and `remaining_s` are those of the latest step, as in a `Risk`. `cameras` names
    the pictures that it needs, and `tasks` those that it tells apart by the sample's `task`.
    """

    def __init__(self, model: Predictor, false_alarm: float | None, rate_hz: float | None) -> None:
        inputs = model.card.inputs
        self._model, self._threshold = model, model.threshold_logit(false_alarm)
        self._loop_hz = inputs.logged_hz if rate_hz is None else rate_hz
        self._stride = inputs.stride(self._loop_hz)
        self.of_decisions = inputs.of_decisions
        self._wires = inputs.wires(inputs.logged)
        self._needed = {n: inputs.logged[n].columns for each in self._wires for n in each.sources}
        self._encoder = inputs.own_encoder() if inputs.cameras else None
        self.cameras = tuple(each.origin for each in self._wires if each.role in PICTURES)
        self.tasks = tuple(each.task for each in model.card.memory if each.task)
        self.threshold = float(score_of(self._threshold, model.card.measure))
        self.reset()

    def reset(self) -> None:
        """Forget the last attempt."""
        self.score: float | None = None
        self.risk: float | None = None
        self.remaining_s: float | None = None
        self._latest: dict[str, NDArray[np.generic]] = {}
        self._rows: deque[Floats] = deque(maxlen=max(self._model.card.windows) + 1)
        self._seen: Floats = np.empty(0)
        self._calls = self._waited = self._steps = 0
        self._above = False
        self._task, self._disagreement = "", 0.0
        self._chunk: ArrayLike = ()
        self._watch: Watch | None = None

    def observe(self, sample: Mapping[str, ArrayLike]) -> Alarm | None:
        """Take one step's values by stream name. A stream that is left out keeps its last."""
        needed, call = self._needed, self._calls
        self._calls += 1
        self._latest |= {name: self._checked(name, sample[name]) for name in needed.keys() & sample}
        self._task = str(sample.get(TASK, self._task))
        if CHUNK in sample:
            self._compare(sample[CHUNK])
        if missing := [name for name in needed if name not in self._latest]:
            self._waited += 1
            if not self._latest or self._waited > _PATIENCE_S * self._loop_hz:
                given = ", ".join(map(str, sample)) or "nothing"
                raise ModelError(f"The monitor needs '{missing[0]}', and got {given}.", _REMEDY)
            return None
        alarm = None
        while int(self._steps * self._stride) <= call - self._waited:
            logit, card = self._advance(), self._model.card
            self.score = float(score_of(logit, card.measure))
            self.risk = self.score if card.measure == "risk" else None
            if logit > self._threshold and not self._above:
                foreseen = f"predicted {card.settings.target}"
                alarm = Alarm(call, self.risk, _NOVEL if self.risk is None else foreseen)
            self._above = logit > self._threshold
        return alarm

    def _compare(self, given: ArrayLike) -> None:
        if chunks := self._model.card.inputs.chunks:
            (chunk,) = chunks.shaped([given])
            if np.size(self._chunk) and not np.array_equal(chunk, self._chunk):
                self._disagreement = chunks.disagreement(np.array([self._chunk, chunk]))[-1]
            self._chunk = chunk

    def _advance(self) -> float:
        model, step = self._model, np.array([float(self._steps)])
        if self._encoder and self._steps % model.card.inputs.camera_every == 0:
            pictures = [self._encoder.encode(self._latest[name]) for name in self.cameras]
            self._seen = np.concatenate(pictures) @ model.picture_axes.numpy()
        row = np.append(side_by_side(self._wires, self._latest, 1), self._seen)
        known = held(np.array([self._rows[-1] if self._rows else row, row]))[-1]
        self._rows.append(model.filled(known))
        self._steps += 1
        features = recalled = None
        if model.card.measure == "risk":
            features = model.scaled(summarise(np.array(self._rows), model.card.windows)[-1:], step)
        if model.memory:
            self._watch = self._watch or Watch(model.memory, self._task)
            recalled = self._watch.follow(self._rows[-1][None], np.array([self._disagreement]))
        logits, remaining_s = model.interpreted(model.joined(features, recalled).mean(axis=0), step)
        self.remaining_s = float(remaining_s[0])
        return float(logits[0])

    def _checked(self, name: str, value: ArrayLike) -> NDArray[np.generic]:
        columns = self._needed[name]
        try:
            array = np.array(value, dtype=np.float64) if columns else np.asarray(value)
        except (TypeError, ValueError):
            raise ModelError(f"'{name}' is not an array of numbers.", _REMEDY) from None
        if columns and array.size == columns:
            return array.reshape(1, columns)
        if not columns and array.dtype == np.uint8 and array.shape[2:] == (3,):
            return array
        wanted = f"{columns} numbers" if columns else "a uint8 picture, (height, width, 3),"
        raise ModelError(
            f"The monitor needs {wanted} for '{name}', and got the shape {array.shape}.", _REMEDY
        )
