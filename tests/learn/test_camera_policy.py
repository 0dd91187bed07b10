"""The compact policy and the value model, on pictures of a dot that its state says nothing of."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support.learning import rngs

from recoup import (
    Guide,
    PolicyInputs,
    RetrySettings,
    ValueModel,
    ValueSettings,
    build_release,
    episode_from_arrays,
    record_retries,
    roll_out,
    steered,
    train_value,
)
from recoup.collect.bulk import keep_episodes
from recoup.core.episode import Episode, Source
from recoup.core.errors import ModelError
from recoup.core.observation import SCENE, STATE, WRIST, Observation
from recoup.core.stream import Camera, Clock, Signal, nominal_times
from recoup.core.vocabulary import ClockKind, Role
from recoup.learn.aim import Aim, Watched
from recoup.learn.deploy import prepare
from recoup.learn.encoder import encoder_of
from recoup.learn.experience import Viewing, load_experience
from recoup.learn.fitting import seeded
from recoup.learn.lookahead import Scorer
from recoup.learn.perception import Sight
from recoup.learn.policy import ChunkPolicy, PolicySettings, train_policy
from recoup.learn.retry.update import Update, updated
from recoup.learn.value_training import fit_value
from recoup.media.images import ImageFrames
from recoup.sim.operators import OPERATORS
from recoup.sim.sawyer import SawyerTask
from recoup.store.store import Store

SMALL = PolicySettings(
    predict=1, execute=1, width=48, side=16, updates=200, batch=64, learning_rate=5e-3
)
WAYS = {"Go to the dot": 1, "Run from the dot": -1}


def dot(column):
    picture = np.zeros((24, 32, 3), np.uint8)
    picture[10:14, column : column + 4] = 255
    return picture


def episode(text, columns=range(0, 29, 2), state="x"):
    timed = {
        "times_ns": nominal_times(len(columns), 10),
        "clock": Clock(ClockKind.MEASURED, "", 10),
    }
    moves = np.array([[column / 14 - 1, WAYS[text]] for column in columns])
    streams = [
        Signal(name=STATE, role=Role.STATE, values=0 * moves[:, :1], names=(state,), **timed),
        Signal(name="privileged", role=Role.OTHER, values=moves, **timed),
        Signal(name="action", role=Role.ACTION, values=moves, **timed),
        Camera(name=SCENE, frames=ImageFrames(list(map(dot, columns))), **timed),
    ]
    return Episode(source=Source("", text, ""), streams={s.name: s for s in streams}, task=text)


def seen(column, text="Go to the dot"):
    return Observation({STATE: np.zeros(1), SCENE: dot(column)}, text)


@cache
def trained():
    return train_policy(list(map(episode, WAYS)), SMALL)


def test_it_learns_from_the_picture_and_the_text_and_is_the_same_once_saved(tmp_path):
    policy = ChunkPolicy.load(trained().save(tmp_path / "p.safetensors"))
    assert (policy.inputs.cameras, policy.inputs.state) == ({SCENE: (24, 32)}, ("x",))
    shown = [seen(3), seen(25), seen(3, "run from the dot."), seen(25, "Run from the dot")]
    moves = policy.act(shown, rngs(4))
    np.testing.assert_allclose(moves[:, 0], [[-0.8, 1], [0.8, 1], [-0.8, -1], [0.8, -1]], atol=0.35)
    np.testing.assert_array_equal(moves, trained().act(shown, rngs(4)))
    features = policy.features([seen(3), seen(25), seen(3)])
    assert np.allclose(features[0], features[2]) and not np.allclose(features[0], features[1])


def test_cameras_are_read_unless_declined_or_the_state_is_privileged():
    def inputs(state, **settings):
        chosen = SMALL.model_copy(update={"updates": 1, **settings})
        return train_policy([episode("Go to the dot", state=state)], chosen).inputs

    assert inputs("x").cameras and not inputs("x").language
    assert inputs("x", cameras=()) is None and inputs("to_object_x") is None
    assert list(inputs("to_object_x", cameras=("scene",)).cameras) == [SCENE]


def test_what_does_not_fit_is_refused():
    policy, whole = trained(), episode("Go to the dot")
    floats = Observation({STATE: np.zeros(1), SCENE: dot(3) / 255})
    for given, why in [
        (np.zeros((1, 1)), "rows of numbers"),
        ([Observation({STATE: np.zeros(1)})], "images.scene', but the observation has"),
        ([floats], "float64 of shape"),
    ]:
        with pytest.raises(ModelError, match=why):
            policy.act(given, rngs(1))
    with pytest.raises(ModelError, match=r"no camera 'observation\.images\.scene'"):
        train_policy([whole, whole.without([SCENE], "")], SMALL)
    moves = replace(whole.streams["action"], values=np.zeros((15, 4)))
    slow = replace(whole, streams={**whole.streams, "action": moves})
    with pytest.raises(ModelError, match=r"10 steps a second, but 'reach' takes 80"):
        prepare(SawyerTask("reach"), train_policy([slow], SMALL.model_copy(update={"updates": 1})))


def chase(rng, text="Go to the dot"):
    """A hand at 0 wanders sideways, and must end near a dot that only the picture shows."""
    column, moves = int(rng.integers(4, 25)), rng.normal(0, 0.5, (4, 1)).repeat(2, axis=0)
    places = 0.25 * np.cumsum([[0], *moves], axis=0)
    near = abs(places[-1, 0] - (column / 14 - 1)) < 0.3
    streams = {"action": moves, STATE: places[:-1]}
    cameras, outcome = {SCENE: np.array([dot(column)] * 8)}, "success" if near else "failure"
    return episode_from_arrays(streams, rate_hz=10, task=text, outcome=outcome, cameras=cameras)


@cache
def chases():
    rng = np.random.default_rng(0)
    return [chase(rng) for _ in range(150)]


class Still:
    inputs = PolicyInputs(state=("0",))

    def act(self, observations, rngs):
        return np.zeros((len(rngs), 2, 1))


@cache
def chasing():
    return train_value(chases(), ValueSettings(chunk=2, side=16, updates=150, width=32))


def test_a_value_model_steers_by_what_only_the_picture_shows(tmp_path):
    value = ValueModel.load(chasing().save(tmp_path / "v.safetensors"))
    actor = steered(Still(), Guide(value, 0.2, "Go to the dot"))
    assert actor.inputs.cameras == {SCENE: (24, 32)}
    left, right = actor.act([seen(5), seen(23)], rngs(2))[:, 0, 0]
    assert left < 0 < right
    with pytest.raises(ModelError, match="--no-cameras"):
        value.values(np.zeros((1, 1)))
    blind = train_value(chases(), ValueSettings(chunk=2, cameras=(), updates=1))
    assert blind.card.sight is None and blind.values(np.zeros((1, 1))).shape == (1,)


def test_of_a_task_that_never_failed_a_value_model_learns_only_where_it_ends():
    shown = [replace(e, task="Another") for e in chases() if e.labels[0].outcome == "success"]
    value = train_value([*chases(), *shown], ValueSettings(chunk=2, side=16, updates=20))
    assert (value.card.tasks, value.card.aims) == (("Go to the dot",), ("Another", "Go to the dot"))
    loaded = [t.by_chunks(2) for t in load_experience(shown, viewing=Viewing(side=16))]
    for task in value.card.aims:  # So a strength is as long a shift on either.
        slopes = (scorer := Scorer(value, task)).slopes_along(loaded)
        assert np.median(np.abs(slopes)) == pytest.approx(scorer.usual_slope, rel=0.05)


def test_sparse_pictures_are_kept_without_loss_and_stay_with_their_steps(tmp_path):
    cameras = {SCENE: (32, 32)}
    (every,) = roll_out("reach", OPERATORS["expert"], [0], cameras=cameras)
    (sparse,) = roll_out("reach", OPERATORS["expert"], [0], cameras=cameras, camera_every=4)
    keep_episodes(store := tmp_path / "store", [sparse.episode()])
    grid = {"transform": {"resample": {"rate_hz": 80, "method": "previous"}}}
    build_release(grid, name="r", store=store)
    (loaded,) = load_experience("r", store=store, viewing=Viewing(side=32))
    assert loaded.every == 4 and len(every.actions) - 4 < len(loaded) <= len(every.actions)
    np.testing.assert_array_equal(loaded.pictures[SCENE], every.pictures[SCENE][::4])


@pytest.mark.parametrize("encoder", ["pixels", "a folder"])
def test_an_encoder_tells_pictures_apart_and_is_found_again(encoder, tmp_path):
    if encoder != "pixels":
        transformers = pytest.importorskip("transformers", reason="needs the vision extra")
        tiny = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
        transformers.ResNetModel(tiny).save_pretrained(encoder := str(tmp_path / "network"))
    settings = SMALL.model_copy(update={"encoder": encoder, "updates": 2})
    policy = train_policy([episode("Go to the dot")], settings)
    encoder_of.cache_clear()
    loaded, shown = ChunkPolicy.load(policy.save(tmp_path / "p.safetensors")), [seen(3), seen(25)]
    np.testing.assert_array_equal(loaded.act(shown, rngs(2)), policy.act(shown, rngs(2)))
    assert not np.allclose(*loaded.features(shown))
    if encoder != "pixels":
        encoder_of.cache_clear()
        ChunkPolicy.load(tmp_path / "p.safetensors")
        (tmp_path / "network/config.json").unlink()
        assert loaded.act(shown, rngs(2)).any()  # Loading has opened it.
        encoder_of.cache_clear()
        with pytest.raises(ModelError, match=r"network cannot be read.*Restore that folder"):
            ChunkPolicy.load(tmp_path / "p.safetensors")


def test_pictures_that_were_loaded_otherwise_than_a_model_reads_them():
    plain, quick = episode("Go to the dot"), SMALL.model_copy(update={"updates": 1})
    wrist = replace(plain.streams[SCENE], name=WRIST)
    both = [replace(plain, streams={**plain.streams, WRIST: wrist})]
    large, blind = load_experience(both, viewing=Viewing(side=32)), load_experience(both)
    card = train_policy(large, quick.model_copy(update={"cameras": ("wrist",)})).card
    assert (list(card.cameras), card.settings.side, card.sight.side) == ([WRIST], 32, 32)
    (small,), sight = load_experience(both, viewing=Viewing(side=16)), trained().sight
    areas = (sight.read(t.pictures)[:, :16].max(1) for t in (small, *large))
    np.testing.assert_allclose(*areas, atol=0.02)
    with pytest.raises(ModelError, match=r"'wrist' is asked for, but .* no pictures"):
        train_policy(blind, quick.model_copy(update={"cameras": ("wrist",)}))
    with pytest.raises(ModelError, match="loaded with no pictures"):
        updated(trained(), blind, None, Update(updates=1))


def test_a_chunk_starts_at_a_picture_however_seldom_they_are_taken():
    (sparse,) = load_experience([episode("Go to the dot")], viewing=Viewing(side=16, every=4))
    sparse = replace(sparse, states=np.arange(15.0)[:, None])
    for length, starts in {2: [0, 4, 8, 12], 6: [0, 4, 12], 8: [0, 8]}.items():
        rows = sparse.by_chunks(length)
        assert rows.states[:, 0].tolist() == starts
        np.testing.assert_array_equal(
            rows.pictures[SCENE], sparse.pictures[SCENE][np.array(starts) // 4]
        )


def test_a_policy_is_taught_what_its_guide_would_have_done(tmp_path):
    loaded = load_experience(chases(), viewing=Viewing(side=16))
    still = loaded.only(replace(t, actions=0 * t.actions, negative=False) for t in loaded)
    policy = train_policy(
        still, SMALL.model_copy(update={"predict": 2, "execute": 2, "updates": 40})
    )
    policy.actions.spread += 1
    shown, quick = [seen(5), seen(23)], Update(updates=120, batch=64, learning_rate=5e-3)
    wider = policy.detailed(loaded)
    np.testing.assert_allclose(wider.act(shown, rngs(2)), policy.act(shown, rngs(2)), atol=1e-5)
    idle = loaded.only(
        replace(t, actions=0 * t.actions) for t in loaded
    )  # No success shows the way.
    taught = updated(policy, idle, Guide(chasing(), 0.4), quick)
    taught = ChunkPolicy.load(taught.save(tmp_path / "taught.safetensors"))
    left, right = taught.act(shown * 20, rngs(40)).reshape(20, 2, -1).mean((0, 2))
    assert left < -0.1 and right > 0.1 and taught.card.sight.details


def test_a_guide_teaches_nothing_of_another_task(monkeypatch):
    both = load_experience(list(map(episode, WAYS)), viewing=Viewing(side=16))
    value, steer, tasks = fit_value(both, ValueSettings(chunk=1, updates=1)), Guide.steer, []
    monkeypatch.setattr(Guide, "steer", lambda own, t: tasks.append(t.task) or steer(own, t))
    updated(trained(), both, Guide(value, 0.1, "Go to the dot"), Update(updates=1))
    assert tasks == ["Go to the dot"]


def test_details_that_never_varied_are_not_blown_up():
    same = [{SCENE: np.array([dot(3)[:, :24]] * 7)}]
    sight = Sight.fitted(same, {SCENE: (24, 24)}).detailed(same)
    assert np.abs(sight.read({SCENE: 255 - same[0][SCENE]})).max() < 10


def test_details_tell_apart_what_has_the_same_area_and_middle():
    pictures = np.zeros((2, 32, 32, 3), np.uint8)
    pictures[0, 4:12, [4, 27]] = pictures[1, 4:12, [12, 19]] = 255
    many = [{SCENE: pictures.repeat(4, axis=0)}]
    sight = Sight.fitted(many, {SCENE: (32, 32)}).detailed(many)
    outline, details = np.hsplit(sight.read({SCENE: pictures}), [sight.card.outline])
    np.testing.assert_allclose(*outline, atol=1e-4)
    white = np.flatnonzero(np.isclose(outline[0, :16], np.log1p(16) / 4))
    assert outline[0, 32 + white] == pytest.approx([(7.5 / 15.5 - 1) * 16 / 16.3], abs=1e-4)
    assert np.linalg.norm(details[0] - details[1]) > 5


def test_the_aim_does_not_follow_a_failing_arm_astray():
    rng, late = np.random.default_rng(0), np.arange(10)[:, None] > 5

    def watched(goal, end):  # The arm shows more clearly than the goal does.
        return np.hstack([rng.normal(goal, 0.4, (10, 1)), late * end, late]).astype("f4")

    goals, strays = rng.normal(size=(2, 60))
    won = [Watched(watched(goal, goal), np.array([goal], "f4")) for goal in goals]
    lost = [Watched(watched(*each), None) for each in zip(goals, strays, strict=True)]

    def error(attempts):
        with seeded(0):
            (aim := Aim(1, 3, 1)).learn([attempts], 300)
        return np.abs(
            aim.ends(np.array([each.details[-1] for each in lost]), 0)[:, 0] - goals
        ).mean()

    assert error(won + lost) < 0.75 * error(won)


def test_pictures_never_move_a_gripper():
    loaded = load_experience(chases()[:40], viewing=Viewing(side=16))
    columns = loaded.columns.model_copy(update={"action": ("x", "grip"), "grippers": (1,)})
    doubled = loaded.only(replace(t, actions=t.actions.repeat(2, axis=1)) for t in loaded)
    value = fit_value(replace(doubled, columns=columns), ValueSettings(chunk=2, updates=5))
    guide, shown = Guide(value, 0.3), [seen(column) for column in range(4, 24)]
    for moved in (
        guide.shift(shown, np.zeros((20, 2, 2))),
        guide.best(shown, np.zeros((20, 1, 2, 2)), rngs(20)),
    ):
        assert moved[..., 0].any() and not moved[..., 1].any()


def test_a_model_with_sight_needs_both_outcomes_of_one_task_and_serves_it_under_any_name():
    settings = ValueSettings(chunk=2, side=16, updates=5)
    apart = [replace(e, task=e.labels[0].outcome.value) for e in chases()[:60]]
    with pytest.raises(ModelError, match="those of 'failure' all failed"):
        train_value(apart, settings)
    value = train_value(chases()[:60], settings)
    assert value.values([seen(5)], "chase") == value.values([seen(5)], "Go to the dot")


def test_a_retry_shows_and_keeps_what_its_guide_and_its_critic_read(tmp_path):
    class Blind:
        inputs = PolicyInputs()

        def act(self, observations, rngs):
            return np.zeros((len(rngs), 4, 4))

    task, cameras = SawyerTask("reach", steps=4), dict.fromkeys((SCENE, WRIST), (16, 16))
    shown = [rollout.episode() for rollout in roll_out(task, Blind(), [0], cameras=cameras)]
    (failed,) = loaded = load_experience(shown, viewing=Viewing(side=16))
    loaded = loaded.only([replace(failed, negative=False)])
    guide, critic = (fit_value(loaded, ValueSettings(cameras=[c], updates=1)) for c in cameras)
    models = {"value": guide, "strength": 0.1, "critic": critic}
    done = record_retries(
        task, Blind(), RetrySettings(attempts=1), **models, episodes=1, store=tmp_path
    )
    with Store.open(tmp_path) as store:
        assert {camera.name for camera in store.episode(done.ids[0][0]).cameras} == set(cameras)
