"""Alarms before the first failure: by novelty, and by the disagreement of chunks."""

from dataclasses import replace

import numpy as np
import pytest
from support.cli import recoup as run
from support.prediction import RATE_HZ, STEPS, attempts, carry, episode, released
from support.store import label

import recoup
from recoup.core.errors import ModelError
from recoup.core.policy import CHUNK, TASK, Alarm
from recoup.learn.prediction.calibration import conformal_threshold
from recoup.learn.prediction.chunks import Chunks
from recoup.learn.prediction.novelty import Course, remember
from recoup.review.browsing import risk_of


def chunks(seed, wavers_at=STEPS, every=3):
    """At each step, the eight actions that were last predicted. A wavering plan keeps changing."""
    rng = np.random.default_rng([seed, 1])
    plan = np.sin(np.arange(STEPS + 8)[:, None] / [3, 5] + rng.uniform(0, 6))
    made = [
        plan[at : at + 8] + rng.normal(0, 0.03 if at < wavers_at else 0.3, (8, 2))
        for at in range(0, STEPS, every)
    ]
    return np.repeat(made, every, axis=0)[:STEPS]


def poured(seed):
    """A second task, which is like a carry whose grip is gone from the start."""
    signals = carry(seed)
    signals["state"][:, 1] -= 0.6
    return signals


def attempt(signals, seed, task="carry", wavers_at=STEPS):
    signals = signals | {CHUNK: chunks(seed, wavers_at)[..., :1]}
    return replace(episode(signals, label("success")), task=task)


def live(monitor, recording, leave_out=()):
    signals = {name: s.samples for name, s in recording.streams.items() if name not in leave_out}
    monitor.reset()
    scores, alarms = [], []
    for step in range(recording.steps):
        sample = {name: rows[step] for name, rows in signals.items()}
        alarms += filter(None, [monitor.observe(sample | {TASK: recording.task})])
        scores.append(monitor.score)
    return np.array(scores), alarms


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """The model file of 30 successes of each task, and what its training printed."""
    folder = tmp_path_factory.mktemp("successes")
    both = [attempt(carry(seed), seed) for seed in range(30)]
    released(folder / "store", both + [attempt(poured(s), s, "pour") for s in range(30, 60)])
    out = folder / "predictor.safetensors"
    options = ("--store", folder / "store", "--false-alarm", 0.1, "--out", out)
    return out, " ".join(run("train", "predictor", "carries", *options).out.split())


@pytest.fixture(scope="module")
def model(taught):
    return recoup.Predictor.load(taught[0])


def test_training_says_what_it_can_and_cannot_know(taught):
    said = taught[1]
    assert "60 successes · 0 failures (a risk takes 5" in said and "above a novelty of" in said
    assert "overlap by 5 of 8 steps" in said and "not known without a failure" in said


def test_new_successes_sound_the_alarm_at_about_the_rate_asked_for(model):
    peaks = np.array([model.score(attempt(carry(s), s)).logits.max() for s in range(1000, 1200)])
    shares = [(peaks > model.threshold_logit(rate)).mean() for rate in (0.1, 0.5)]
    assert shares[0] <= 0.17 and 0.3 <= shares[1] <= 0.65


def test_the_rate_holds_with_only_five_successes_of_each_task():
    rng, folds = np.random.default_rng(0), [*range(5)] * 8

    def success(task):
        columns = rng.standard_t(3, 6) + rng.normal(0, 0.1, (4, 6))
        return Course(str(task), columns, np.zeros(4))

    shares = []
    for _ in range(6):
        known = {number: success(number // 5) for number in range(40)}
        memory, without = remember(known, folds, [6], pace=1)
        peaks = [without[k].recall(known[i])[0][k].max() for i, k in enumerate(folds)]
        new = [memory.recall(success(n % 8))[0].mean(0).max() for n in range(80)]
        shares.append(np.mean(np.greater(new, conformal_threshold(peaks, 0.1))))
    assert 0.02 < np.mean(shares) <= 0.1


def test_an_idle_end_is_learnt_though_trimmed_and_true_positions_are_named(tmp_path):
    def resting(seed):
        signals = {name: np.vstack([rows, [rows[-1]] * 30]) for name, rows in carry(seed).items()}
        return episode(signals, label("success"), names={"state": ["to_object_x", "grip"]})

    released(tmp_path, map(resting, range(10)))
    recipe = {"extends": "value", "transform": {"trim": {"ends": "end"}}}
    recoup.build_release(recipe, name="trimmed", store=tmp_path)
    assert all(m.cuts[-1].end_s for m in recoup.open_release("trimmed", tmp_path).members())
    trained = recoup.train_predictor("trimmed", store=tmp_path, false_alarm=0.1)
    assert trained.model.card.usual_steps == STEPS + 30
    assert any(said.startswith("Privileged: 'state'") for said in trained.evaluation.warnings)


def test_a_failure_is_caught_once_it_shows_and_is_given_no_probability(model):
    recording = attempt(carry(700, fades_at=20), 700)
    found = model.score(recording)
    assert 20 <= found.alarm_s * RATE_HZ <= 26 and found.risk is None and found.score[-1] > 3
    assert np.abs(found.remaining_s - found.times_s[::-1])[:20].mean() < 0.2
    scores, (alarm,) = live(monitor := model.monitor(), recording)
    np.testing.assert_allclose(scores, found.score, rtol=1e-6)
    assert alarm == Alarm(round(found.alarm_s * RATE_HZ), None, "unlike the successes")
    assert monitor.risk is None and monitor.threshold == found.threshold


def test_what_is_usual_in_one_task_is_novel_in_another(model, tmp_path):
    def scored(task):
        return model.score(attempt(poured(701), 701, task))

    assert scored(" Pour").alarm_s is None and scored("carry").alarm_s == 0
    for unknown in (None, "wipe"):
        assert (scored(unknown).score <= scored("pour").score).all()
    signals, asked = poured(701), {}
    with recoup.Recorder(tmp_path, monitor=model.monitor(), checks="now") as recorder:
        for task in ("pour", "carry"):
            with recorder.attempt(task=task) as running:
                running.log(state=signals["state"][0])
                running.log_action(signals["action"][0])
                asked[task] = running.intervention_requested
    assert asked == {"pour": None, "carry": "unlike the successes"}


def test_a_wavering_plan_is_caught_and_a_loop_without_chunks_is_only_quieter(model):
    wavering = attempt(carry(702), 702, wavers_at=18)
    found = model.score(wavering)
    assert 18 <= found.alarm_s * RATE_HZ <= 25
    scores, alarms = live(model.monitor(), wavering, leave_out=[CHUNK])
    assert not alarms and (scores <= found.score + 1e-9).all()
    with pytest.raises(ModelError, match=r"the shape \(8, 1\), and got \(10, 2\)"):
        model.monitor().observe({CHUNK: np.zeros((10, 2))})


@pytest.mark.parametrize("every", [1, 4, 7])
def test_the_overlap_is_found_whether_or_not_chunks_are_repeated(every):
    held = [chunks(seed, every=every) for seed in range(5)]
    found = Chunks.of(held)
    assert found.shift == every and found == Chunks.of([each[::every] for each in held])
    sparse = found.disagreement(held[0][::every])
    np.testing.assert_array_equal(found.disagreement(held[0]), np.repeat(sparse, every)[:STEPS])
    assert sparse[0] == 0 and Chunks.of([each[:, :1] for each in held]) is None


def test_scores_are_kept_and_shown_as_novelty(taught, tmp_path):
    ids = released(tmp_path, attempts(15, first=300))
    ran = run("predict", taught[0], "--store", tmp_path)
    table = ran.out.split("Highest novelty")[1].split("On the labelled")[0]
    assert "%" not in table and "5 of 5 (100%" in ran.out and "Calibration" not in ran.out
    assert f"15 of the attempts have no '{CHUNK}'" in ran.err
    with recoup.Store.open(tmp_path) as store:
        curve = risk_of(store, ids[0])
    assert curve.measure == "novelty" and max(curve.risk) > curve.threshold > 1
    refused = run("predict", taught[0], "--store", tmp_path, "--propose")
    assert refused.status == 2 and "successes alone proposes no labels" in refused.err


def test_video_alone_is_enough(tmp_path, monkeypatch):
    # Without a codec's noise, no main axis reaches where the block falls: see docs/prediction.md.
    monkeypatch.setattr("recoup.formats.recording.pictures._SMALL", 0)

    def filmed(seed, drops_at=12):
        pictures = np.full((12, 32, 32, 3), 110 + seed % 7, dtype=np.uint8)
        for step, picture in enumerate(pictures):
            top, left = (22 if step >= drops_at else 2 + seed % 3), 2 * step + seed % 2
            picture[top : top + 8, left : left + 8] = (220, 30, 30)
        return episode({}, label("success"), names={}, cameras={"top": pictures})

    released(tmp_path, map(filmed, range(10)))
    model = recoup.train_predictor(
        "carries", store=tmp_path, encoder="pixels", false_alarm=0.1
    ).model
    found = model.score(dropped := filmed(11, drops_at=6))
    assert 6 <= found.alarm_s * RATE_HZ <= 8 and model.score(filmed(11)).alarm_s is None
    monitor = model.monitor()
    alarms = [monitor.observe({"top": picture}) for picture in dropped.streams["top"].frames.rgb()]
    assert [alarm.step / RATE_HZ for alarm in alarms if alarm] == [pytest.approx(found.alarm_s)]
