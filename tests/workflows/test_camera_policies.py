"""A camera policy under everything that runs a policy, on a Gymnasium task with pixels."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
from support.learning import SMALL, Gate, Veering

import recoup
from recoup.core.errors import ModelError, UsageError
from recoup.core.settings import settings_from
from recoup.learn.experience import Viewing, load_experience
from recoup.learn.retry.exploration import Perturbation
from recoup.sim.rollout import stream_rollouts
from recoup.workflows.improvement.method import suited_to

CAMERA = "observation.image"


class Pictured(Gate):
    """As gym-pusht's `pixels_agent_pos`: the puck knows how far it has come, and sees its drift."""

    observation_space = gymnasium.spaces.Dict(
        pixels=gymnasium.spaces.Box(0, 255, (32, 32, 3), np.uint8),
        environment_state=gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64),
        position=gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64),
    )

    def reset(self, *, seed=None, options=None):
        return self.seen(super().reset(seed=seed)[0]), {}

    def step(self, action):
        place, *rest = super().step(action)
        return self.seen(place), *rest

    def seen(self, place):
        pixels = np.random.default_rng(0).integers(60, 200, (32, 32, 3), np.uint8)
        pixels = np.roll(pixels, (round(place[1] * 40), round(place[0] * 30)), (0, 1))
        return {"pixels": pixels, "position": place[:1], "environment_state": place[1:]}


class Told(recoup.GymTask):
    @property
    def spaces(self):
        return replace(super().spaces, instruction="Pass the gate")


TASK = Told("Pictured", make=Pictured, steps=30)
HURRIED = replace(TASK, steps=8)  # Every attempt at it fails.


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    store = tmp_path_factory.mktemp("cameras") / "store"
    recoup.record_rollouts(TASK, Veering(0), episodes=4, image_size=(32, 32), store=store)
    recoup.build_release("imitation", name="shown", store=store)
    settings = SMALL.model_copy(update={"side": 16, "updates": 5})
    return store, recoup.train_policy("shown", settings, store=store)


@pytest.fixture
def store(begun, tmp_path):
    return shutil.copytree(begun[0], tmp_path / "store")


def test_pixels_are_a_camera_and_the_environments_state_is_kept_from_the_policy(begun):
    assert (TASK.spaces.cameras, TASK.spaces.state) == ((CAMERA,), ("state_1",))
    assert begun[1].inputs == recoup.PolicyInputs({CAMERA: (32, 32)}, ("state_1",))


def test_an_export_gives_the_sentence_and_reads_back_under_the_name(store, tmp_path):
    recoup.export_release("shown", tmp_path / "out", format="lerobot-v3", store=store)
    assert "Pass the gate" in str(pq.read_table(tmp_path / "out/meta/tasks.parquet").to_pydict())
    recoup.ingest(tmp_path / "other", tmp_path / "out")
    with recoup.Store.open(tmp_path / "other") as other:
        back = next(other.episodes())
    assert (back.task, back.instruction) == (TASK.name, "Pass the gate")
    assert back.streams["privileged"].role == "other" and len(back.cameras) == 1


def test_it_retries_and_meets_a_suite_of_its_failures(begun, store):
    policy, plain = begun[1], recoup.RetrySettings(attempts=2, adaptation=None)
    with pytest.raises(UsageError, match="recoup train value"):
        recoup.record_retries(HURRIED, policy, episodes=1, store=store)
    done = recoup.record_retries(HURRIED, policy, plain, episodes=1, store=store)
    assert "privileged" not in done.metadata and not done.scenes[0].tries[0].rollout.pictures
    with recoup.Store.open(store) as held:
        assert [held.episode(id).streams[CAMERA].frames.count() for id in done.ids[0]] == [8, 8]
    recoup.freeze_suite("hard", done.ids[0][:1], store=store)
    ran = recoup.run_suite("hard", policy, baseline=Veering(), task=TASK, trials=2, store=store)
    assert len(ran.suite.cases[0].first_state) == 2 and ran.rollouts
    assert [note.split(":")[0] for note in ran.notes] == ["The baseline is privileged"]


def test_it_improves_with_a_value_model_as_its_critic(begun, store, tmp_path):
    recoup.record_rollouts(
        TASK, Veering(0), episodes=3, image_size=(32, 32), store=store, dataset="more"
    )
    recoup.record_rollouts(HURRIED, begun[1], episodes=5, store=store, dataset="more")
    small = {"update": {"updates": 2}, "value": {"updates": 2, "side": 16}, "scenes": 1}
    settings = recoup.ImproveSettings(**small, validation=1, cases=0)
    given = {"resets": 3, "also": ["more"], "store": store, "out": tmp_path}
    (round_,) = recoup.improve(TASK, begun[1], settings, **given).rounds
    critic = recoup.ValueModel.load(tmp_path / "critic.safetensors")
    assert critic.fingerprint() == round_.critic.fingerprint and critic.card.negatives >= 5
    assert critic.card.sight.cameras == {CAMERA: (32, 32)}


def test_pictures_at_each_decision_do_not_slow_what_it_learns_from(begun, store, tmp_path):
    settings = recoup.ImproveSettings(update={"updates": 2}, scenes=2, validation=1, cases=0)
    run = recoup.improve(HURRIED, begun[1], settings, resets=4, store=store, out=tmp_path)
    assert (run.start.settings["retry"]["attempts"], run.start.settings["check_every"]) == (1, 1)
    failures = load_experience("improvement-1-failures", store=store, viewing=Viewing())
    assert failures.rate_hz == TASK.spaces.rate_hz
    assert {(t.every, len(t.pictures[CAMERA])) for t in failures} == {(4, 2)}


def test_one_setting_of_a_part_leaves_its_other_defaults_as_the_policy_needs_them(begun):
    def suited(*pairs, policy=begun[1]):
        return suited_to(TASK, policy, settings_from(recoup.ImproveSettings, pairs))

    usual, own = suited(), suited("explore.size=0.1", "retry.give_up=0")
    assert usual.explore == Perturbation(size=0.25, hold=4, smoothing=0, share=1, varied=True)
    assert own.explore == usual.explore.model_copy(update={"size": 0.1})
    assert (own.retry.attempts, own.retry.give_up, suited("explore=none").explore) == (1, 0, None)
    card = begun[1].card
    by_pixels = card.settings.model_copy(update={"encoder": "pixels"})
    policy = recoup.ChunkPolicy(card.model_copy(update={"settings": by_pixels}))
    assert suited(policy=policy).value.encoder == "pixels"


def test_demonstrations_at_another_rate_are_refused_before_any_scene(begun, store, tmp_path):
    halved = {"resample": {"rate_hz": TASK.spaces.rate_hz / 2}, "quantity": "velocity"}
    recoup.build_release({"transform": halved}, name="slow", store=store)
    with pytest.raises(ModelError, match=r"a second in the task, and .* in the demonstrations"):
        recoup.improve(TASK, begun[1], demonstrations="slow", resets=99, store=store, out=tmp_path)


def test_a_monitor_that_only_watches_stops_nothing(begun):
    def watch(cameras=(CAMERA,)):
        return SimpleNamespace(cameras=cameras, reset=int, observe=lambda s: s[CAMERA].any())

    (rollout,) = stream_rollouts(HURRIED, begun[1], [0], watch=watch)
    assert rollout.alarmed and len(rollout.actions) == 8
    with pytest.raises(ModelError, match="The monitor reads the camera 'top'"):
        next(stream_rollouts(HURRIED, begun[1], [0], watch=lambda: watch(["top"])))
