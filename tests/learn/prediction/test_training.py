import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.cli import recoup as run
from support.prediction import RATE_HZ, STEPS, attempts, carry, episode, released
from support.store import label

import recoup
from recoup.core.errors import ModelError, UsageError
from recoup.learn.experience import load_experience
from recoup.learn.prediction.card import PredictorSettings
from recoup.learn.prediction.examples import gather

SCHEMA_1 = Path(__file__).parents[1] / "schema-1"
TAKEOVERS = PredictorSettings(target="takeover", false_alarm=0.2)


def test_it_sees_a_failure_once_it_shows_and_not_before(trained):
    early, *_, late = trained.evaluation.cutoffs
    assert early.auroc.value < 0.85 and late.auroc.value == 1 and late.brier < late.base_brier / 4
    assert late.length.value == 0.5 and late.first_step.value < 0.75
    assert trained.evaluation.alarms.detected.share == 1
    assert -0.15 <= trained.evaluation.alarms.onset_lead_s[1] <= 0
    assert trained.evaluation.warnings == ()


def test_new_successes_sound_the_alarm_at_about_the_rate_asked_for(model):
    peaks = np.array([model.score(episode(carry(s))).logits.max() for s in range(1000, 1200)])
    shares = [(peaks > model.threshold_logit(rate)).mean() for rate in (0.1, 0.5)]
    assert shares[0] <= 0.15 and 0.2 <= shares[1] <= 0.6


def test_failures_of_one_kind_do_not_blind_it_to_another(model):
    crushed = carry(900)
    crushed["state"][20:, 1] += 0.6  # Every failure that it knows has a grip that fades.
    assert 20 <= model.score(episode(crushed)).alarm_s * RATE_HZ <= 26


def test_it_knows_how_long_success_will_take(model):
    risk = model.score(episode(carry(700)))
    assert np.abs(risk.remaining_s - risk.times_s[::-1]).mean() < 0.15
    assert risk.progress[0] == 0 and risk.progress[-1] > 0.9


def test_marked_onsets_are_learnt_from_and_relied_on(model):
    steps = model.card.inputs.read(episode(carry(701, 20)))
    trouble = model.heads(model.features(steps)).mean(axis=0)[:, 1]
    assert trouble[:15].max() < 0 < trouble[24:].min()
    assert model.card.onsets == 20 and model.calibration[:, 1].max() > 0


def test_folds_hold_whole_groups_and_the_test_split_is_not_read(carries):
    examples = gather([recoup.open_release("carries", carries)], PredictorSettings())
    sessions = [case.conditions["session"] for case in examples.cases]
    assert len(set(zip(sessions, examples.folds, strict=True))) == len(set(sessions)) == 6
    assert not {"s6", "s7"} & set(sessions) and set(examples.folds) == set(range(5))


def test_copies_share_a_fold_and_attempts_without_a_group_are_named(tmp_path):
    copies = [replace(each, metadata={}) for each in attempts(12)]
    released(tmp_path, [*attempts(20), *copies], duplicates="keep")
    settings = PredictorSettings(group="session", false_alarm=0.2, encoder="dinov2-small")
    examples = gather([recoup.open_release("carries", tmp_path)], settings)
    contents = [steps.signals.tobytes() for steps in examples.steps]
    assert len(contents) == 32 and len(set(zip(contents, examples.folds, strict=True))) == 20
    unused, ungrouped = examples.warnings
    assert "encoder was not used" in unused and "No session is known for 12 of the 32" in ungrouped


def test_too_few_successes_are_refused_before_any_recording_is_read(carries):
    release = recoup.open_release("carries", carries)
    with pytest.raises(ModelError, match="takes 99 successes to set; found 40"):
        unread = replace(release, readers=dict.fromkeys(release.readers))
        gather([unread], PredictorSettings(false_alarm=0.01))


def test_the_file_holds_everything_and_a_seed_fixes_it(carries, tmp_path):
    one, other = (recoup.train_predictor("carries", store=carries, updates=8).model for _ in "ab")
    path = one.save(tmp_path / "one.safetensors")
    assert path.read_bytes() == other.save(tmp_path / "other.safetensors").read_bytes()
    loaded, recording = recoup.Predictor.load(path), episode(carry(3, 12))
    np.testing.assert_array_equal(loaded.score(recording).logits, one.score(recording).logits)
    assert loaded.threshold_logit() == one.threshold_logit()
    assert loaded.card.origins[0].sha256 == recoup.open_release("carries", carries).info.sha256


def test_a_file_of_schema_1_scores_as_it_did():
    model = recoup.Predictor.load(SCHEMA_1 / "predictor.safetensors")
    kept = json.loads((SCHEMA_1 / "risk.json").read_text())
    risk = model.score(episode({name: np.array(kept[name]) for name in ("state", "action")}))
    np.testing.assert_allclose(risk.risk, kept["risk"], atol=1e-4)
    np.testing.assert_allclose(risk.remaining_s, kept["remaining_s"], atol=1e-4)
    assert risk.threshold == pytest.approx(kept["threshold"])


def test_a_takeover_is_predicted_without_the_persons_own_steps(tmp_path):
    def helped(seed):
        start = 14 + seed % 13
        signals = carry(seed, fades_at=start - 5, recovers_at=start + 3)
        signals["action"][start:] += 0.05
        taken = {"start_s": start / RATE_HZ, "end_s": (start + 6) / RATE_HZ}
        return episode(signals, label("success_with_correction", interventions=[taken]))

    alone = [episode(carry(seed), label("success")) for seed in range(50, 66)]
    released(tmp_path, [*map(helped, range(12)), *alone], extends="takeover")
    examples = gather([recoup.open_release("carries", tmp_path)], TAKEOVERS)
    assert sorted(len(steps.times_s) for steps in examples.steps) == [*range(14, 26)] + [STEPS] * 12
    out = tmp_path / "takeover.safetensors"
    options = ("--updates", 120, "--set", "width=16", "--false-alarm", 0.2, "--out", out)
    ran = run("train", "takeover", "carries", "--store", tmp_path, *options)
    assert "12 successes · 12 takeovers" in ran.out and "evens out the endings" in ran.err
    detector = recoup.Predictor.load(out)
    risk = detector.score(helped(113))
    assert risk.logits[22] > risk.threshold_logit > np.median(risk.logits[:18])
    with pytest.raises(UsageError, match="proposes no labels"):
        recoup.predict(detector, store=tmp_path, proposals=True)


def test_only_real_failures_count_and_too_few_give_no_risk(tmp_path):
    others = [
        label("failure", defect=True),
        label("failure", cause="scene_disturbance"),
        label("operator_abort"),
        label("safety_stop"),
        label("unknown"),
    ]
    added = [episode(carry(90 + i, 9), said) for i, said in enumerate(others)]
    released(tmp_path, [*attempts(9), *added], extends="value", select={"any": []})
    trained = recoup.train_predictor("carries", store=tmp_path, false_alarm=0.2)
    card = trained.model.card
    assert (card.positives, card.successes, card.measure) == (3, 6, "novelty") and card.left_out
    assert trained.evaluation.alarms.detected.total == 3 and not trained.evaluation.reliability


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ({"select": {"negative": True}}, [], "found 0, besides 27 negatives. Add successes"),
        ({"extends": "evaluation-negatives"}, [], "for evaluation only"),
        (None, ["--group", "task"], "All the successes are of one task"),
        (None, ["--group", "sesion"], "Did you mean 'session'?"),
        (None, ["--stream", "torque"], "no stream 'torque'"),
        (None, ["--false-alarm", 0.01], "takes 99 successes"),
        (None, ["--false-alarm", 5], "false_alarm"),
        (None, ["--set", "learning_rate=1e6", "--updates", 40], "Training diverged"),
        (None, ["--at", -1], "A cut-off is seconds"),
    ],
)
def test_what_cannot_be_learnt_from_is_refused(store, tmp_path, recipe, options, message):
    if recipe:
        recoup.build_release(recipe, name="other", store=store)
    out = tmp_path / "model.safetensors"
    name = "other" if recipe else "carries"
    ran = run("train", "predictor", name, "--store", store, "--out", out, *options)
    assert ran.status == 2 and message in ran.err and not out.exists()


def test_a_recipes_renaming_applies_to_recordings_and_live(store):
    transform = {"rename": {"state": "arm"}, "columns": {"arm": ["grip"]}}
    recoup.build_release({"extends": "value", "transform": transform}, name="grip", store=store)
    trained = recoup.train_predictor("grip", store=store, streams="arm", updates=8)
    assert trained.model.card.inputs.columns == 1
    assert "Use --group session" in trained.evaluation.warnings[-1]
    signals, monitor = carry(5, 10), trained.model.monitor()
    for row in signals["state"]:
        monitor.observe({"state": row})
    assert monitor.risk == pytest.approx(trained.model.score(episode(signals)).risk[-1], abs=1e-5)


def test_columns_cut_from_the_later_part_of_a_merged_stream_are_read(store):
    transform = {"merge": {"both": ["action", "state"]}, "columns": {"both": ["2"]}}
    recoup.build_release({"extends": "value", "transform": transform}, name="grip", store=store)
    model = recoup.train_predictor("grip", store=store, updates=1).model
    signals, monitor = carry(5, 10), model.monitor()
    read = model.card.inputs.read(episode(signals)).signals
    np.testing.assert_array_equal(read, signals["state"][:, 1:])
    for row in signals["state"]:
        monitor.observe({"state": row})
    assert monitor.risk == pytest.approx(model.score(episode(signals)).risk[-1], abs=1e-5)


def test_releases_join_segment_by_segment_and_at_one_rate(tmp_path):
    spans = {"a": (0, 1), "b": (1, 2)}
    phases = [{"kind": "phase", "name": n, "start_s": a, "end_s": b} for n, (a, b) in spans.items()]
    released(tmp_path, [episode(carry(1), label("success", intervals=phases))])
    for name in spans:
        segments = {"kind": "marked", "marks": ["phase"], "names": [name]}
        recoup.build_release({"segments": segments}, name=name, store=tmp_path)
    joined = (["a", "b", "a"], ["carries", "carries", "a"])
    assert [len(load_experience(names, store=tmp_path)) for names in joined] == [2, 1]
    recoup.build_release({"transform": {"resample": {"rate_hz": 10}}}, name="slow", store=tmp_path)
    with pytest.raises(ModelError, match="20 steps a second in the release 'carries', and 10 in"):
        load_experience(["slow", "carries"], store=tmp_path)
    with pytest.raises(ModelError, match="20 steps a second in the others, and 10 in"):
        load_experience("slow", store=tmp_path) + load_experience("carries", store=tmp_path)


def test_the_value_recipe_keeps_a_run_with_gaps_whole(tmp_path):
    times_s = (np.arange(400) + 5 * (np.arange(400) >= 20)) / 1000
    released(tmp_path, [episode(carry(1, steps=400), label("success"), times_s=times_s)])
    release = recoup.open_release("carries", tmp_path)
    assert release.manifest.layout.gaps and [each.steps for each in release.episodes()] == [400]
