import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.learning import (
    GATE,
    QUICK,
    Veering,
    demonstrations,
    episodes,
    policy,
    rngs,
    value,
    value_with_course,
)

from recoup.core.errors import ModelError, UsageError
from recoup.core.observation import STATE, Observation
from recoup.core.policy import CameraPolicy, PolicyInputs
from recoup.learn.actions import PolicyOutputs
from recoup.learn.deploy import prepare
from recoup.learn.experience import load_experience
from recoup.learn.guidance import BestOfN, Guide, GuidedPolicy, method_for, steered
from recoup.learn.lookahead import Scorer
from recoup.learn.strength import best_strength, choose_strength
from recoup.learn.value import ValueModel
from recoup.learn.value_training import add_courses, train_value
from recoup.sim.rollout import roll_out, success_rate
from recoup.sim.scenes import scenes

STATES = np.array([[0.1, 0.1], [0.5, -0.2], [0.8, 0.2], [0.3, 0.0]])
SAMPLERS = ["diffusion", "flow"]


def on_a_new_task(model):
    return add_courses(model, demonstrations("new")) if model.courses else copy.deepcopy(model)


def successes(actor):
    return success_rate(roll_out(GATE, actor, scenes("test", 40))).count


@pytest.mark.parametrize("task", [GATE.name, "new"])
@pytest.mark.parametrize("trained", [value, value_with_course])
def test_the_gradient_matches_finite_differences(trained, task):
    model = on_a_new_task(trained()).double()
    model.read[0] = 0
    ahead = Scorer(model, task).at(STATES)
    moves, steps = np.random.default_rng(0).uniform(-1, 1, (4, 2)), 1e-6 * np.eye(2)
    measured = (ahead.scores(moves[:, None] + steps) - ahead.scores(moves[:, None] - steps)) / 2e-6
    assert np.abs(measured).max() > 0.1
    np.testing.assert_allclose(ahead.slopes(moves), measured, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("task", [GATE.name, "new"])
@pytest.mark.parametrize("trained", [value, value_with_course])
@torch.no_grad()
def test_a_score_is_the_value_of_where_the_move_leads(trained, task):
    model, moves = on_a_new_task(trained()), torch.full((4, 1, 2), 0.3)
    features = model.features(STATES)
    drift, gain = model.outlook(*map(torch.tensor, (features, model.inputs(features, task))))
    reached = torch.tensor(model.inputs((drift + (moves @ gain)[:, 0]).numpy(), task))
    expected = model.logits(reached.expand(QUICK.members, -1, -1), model.number(task))
    scores = Scorer(model, task).at(STATES).scores(moves.numpy())
    np.testing.assert_allclose(scores[..., 0], expected, atol=1e-4)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("trained", [value, value_with_course])
def test_strength_zero_reproduces_the_base_policy(trained, sampler):
    plain = policy(sampler).act(STATES, rngs(4))
    still, moved = (GuidedPolicy(policy(sampler), Guide(trained(), s)) for s in (0, 0.1))
    np.testing.assert_array_equal(still.act(STATES, rngs(4)), plain)
    assert np.abs(moved.act(STATES, rngs(4)) - plain).max() > 0.01


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_guidance_removes_failures_and_leaves_the_weights_alone(sampler):
    base = policy(sampler)
    before = base.fingerprint()
    assert successes(base) <= 20
    assert successes(pickle.loads(pickle.dumps(steered(base, Guide(value(), 0.2))))) >= 34
    assert base.fingerprint() == before


@pytest.mark.parametrize("trained", [value, value_with_course])
def test_best_of_n_steers_a_black_box(trained):
    assert successes(Veering()) <= 20
    for best_of in (8, None):
        assert successes(steered(Veering(), Guide(trained(), 0.2), best_of=best_of)) >= 34


def test_shifts_steer_a_policy_that_is_asked_once():
    base = Veering()
    base.steering = "shift"
    assert successes(steered(base, Guide(value(), 0.2))) >= 34


class Looking:
    """A camera policy that veers, and counts what it is shown."""

    inputs = PolicyInputs({"observation.images.top": (8, 8)})

    def __init__(self, scale=1.0, **says):
        self.scale, self.shown = scale, 0
        vars(self).update(says)

    def act(self, observations, rngs):
        assert all("observation.images.top" in seen for seen in observations)
        self.shown += len(observations)
        return self.scale * Veering().act(observations, rngs)


def looks(states=STATES):
    picture = np.zeros((8, 8, 3), np.uint8)
    return [Observation({STATE: state, "observation.images.top": picture}) for state in states]


@pytest.mark.parametrize(
    ("says", "best_of", "method", "asked"),
    [
        ({}, None, "best-of-n", 1),
        ({"steering": "shift"}, None, "shift", 1),
        ({}, 9, "best-of-n", 9),
    ],
)
def test_a_camera_policy_is_steered_by_the_method_that_it_allows(says, best_of, method, asked):
    base, astray = Looking(**says), looks([[0.6, 0.2]] * 8)
    assert method_for(base, best_of) == method
    assert steered(base, Guide(value(), 0), best_of=best_of) is base
    actor = steered(base, Guide(value(), 0.2, max_shift=0.3), best_of=best_of)
    assert isinstance(actor, CameraPolicy) and actor.inputs.cameras == base.inputs.cameras
    assert len(actor.inputs.state) == 2  # The value model's, though the policy reads none.
    sideways = actor.act(astray, rngs(8))[..., 1]
    assert base.shown == 8 * asked
    assert sideways.min() > 0.15 - 0.3 - 0.08 and sideways.mean() < 0.05
    assert not isinstance(steered(Veering(), Guide(value(), 0.2)), CameraPolicy)


def giving(columns=("0", "1"), predicts=8, executes=4, low=-1.0, high=1.0):
    span = np.full(len(columns), low), np.full(len(columns), high)
    return Looking(outputs=PolicyOutputs(columns, predicts, executes, span))


@pytest.mark.parametrize(
    ("base", "says"),
    [
        (giving(predicts=100, executes=100), "executes 100 .* chunks of 4. .*chunk=100"),
        (giving(predicts=2, executes=2), "executes 2 .* chunks of 4"),
        (giving(columns=("0", "1", "2")), "gives 3 action columns, but the value model takes 2"),
        (giving(low=-57.0, high=57.0), "other units .* -57 to 57, against -1 to 1"),
        (giving(low=-0.017, high=0.017), "other units"),
        (giving(low=300.0, high=301.0), "other units"),
        (Looking(inputs=PolicyInputs(state=("a", "b", "c"))), "takes 2 state .* policy has 3"),
    ],
)
def test_a_model_that_does_not_fit_the_policy_is_refused_with_both_sides(base, says):
    for strength in (0, 0.1):
        with pytest.raises(ModelError, match=says):
            steered(base, Guide(value(), strength))


def test_a_model_of_decisions_steers_chunks_of_any_length():
    steps = load_experience(episodes())
    decisions = replace(steps.only(t.by_chunks(4) for t in steps), decisions=True)
    guide = Guide(train_value(decisions, QUICK.model_copy(update={"updates": 80})), 0.2)
    for base, shown in ((giving(predicts=100, executes=100), looks()), (policy(), STATES)):
        shift = steered(base, guide).act(shown, rngs(4)) - base.act(shown, rngs(4))
        assert shift[2, :, 1].max() < 0  # Every row goes back towards the gate.


def test_a_policy_may_use_a_part_of_the_range_and_a_black_box_is_judged_by_its_chunks():
    guide = Guide(value(), 0.1)
    assert steered(giving(executes=1, low=0.5, high=0.7), guide).act(looks(), rngs(4)).any()
    with pytest.raises(ModelError, match="other units"):
        steered(Looking(scale=57), guide).act(looks(), rngs(4))
    with pytest.raises(ModelError, match=r"reads 'observation\.state', but .* has joints"):
        guide.shift([Observation({"joints": np.zeros(2)})], np.zeros((1, 4, 2)))


def test_the_best_of_one_is_the_policy_itself():
    best = BestOfN(Veering(), Guide(value(), 0.3), 1)
    np.testing.assert_array_equal(best.act(STATES, rngs(4)), Veering().act(STATES, rngs(4)))


def test_shifts_are_bounded_and_stay_within_the_limits():
    chunks = torch.tensor([0.95, 0.0]).repeat(4, 8, 1)
    moved = Guide(value(), 1000, max_shift=0.2).steer(STATES)(chunks)
    lengths = (moved - chunks).norm(dim=2)
    assert 0.15 < lengths.max() <= 0.2 + 1e-6
    assert moved.abs().max() <= 1


def test_an_action_that_is_out_of_range_already_is_not_pulled_in():
    chunks = np.full((1, 4, 2), 3.0)
    assert (Guide(value(), 0.1).shifted(chunks, np.array([[0.1, 0.0]])) == 3).all()


@pytest.mark.parametrize("trained", [value, value_with_course])
def test_a_state_that_is_not_finite_is_left_unsteered(trained):
    guide, states = Guide(trained(), 0.2), np.array([[np.nan, 0.1], [0.8, 0.2]])
    lost, steered_on = guide.steer(states)(torch.zeros(2, 4, 2))
    assert not lost.any() and steered_on.any()
    best = BestOfN(Veering(), guide, 4).act(states, rngs(2))
    np.testing.assert_array_equal(best[0], Veering().act(states, rngs(2))[0])


def test_an_action_that_never_varied_does_not_stop_the_steering_of_the_others():
    model = copy.deepcopy(value())
    model.actions.fit_range(torch.tensor([[0.8, -1], [0.8, 1]]))
    steer = Guide(model, 0.1).steer(STATES)
    on, off = (steer(torch.tensor([x, 0]).repeat(4, 4, 1))[..., 1] for x in (0.8, 0.801))
    assert on.any() and torch.equal(on, off)


def test_guidance_backs_off_where_the_members_disagree():
    split = copy.deepcopy(value())
    with torch.no_grad():
        for parameter in (*split.first.parameters(), *split.second.parameters(), split.for_task):
            parameter[:] = parameter[0].clone()
        split.last.weight[:] = split.last.weight[0].clone()
        chunks = torch.zeros(4, 4, 2)
        agreed = Guide(split, 0.01).steer(STATES)(chunks)
        split.last.weight *= torch.tensor([5.0, -3, 5, -3])[:, None, None]  # The mean is the same.
    assert Guide(split, 0.01).steer(STATES)(chunks).norm() < 0.1 * agreed.norm()


def test_a_model_of_several_tasks_tells_them_apart_and_steers_a_new_one():
    one = load_experience(episodes())
    names = ("a", "b", "c")
    slow = [replace(t, task="slow", negative=True) for t in one.trajectories[:20]]
    mixed = one.only([*(replace(t, task=names[i % 3]) for i, t in enumerate(one)), *slow])
    model = train_value(mixed, QUICK)
    ahead = np.array([[0.9, 0.0]])
    assert model.values(ahead, "slow") < model.values(ahead, "new") < model.values(ahead, "a")
    assert successes(steered(policy(), Guide(model, 0.2, "new"))) >= successes(policy()) + 10


def test_a_strength_is_chosen_on_validation_and_kept_with_the_model(tmp_path, caplog):
    model = copy.deepcopy(value())
    chosen = choose_strength(GATE, policy(), model, scenes("validation", 20), strengths=[0.2])
    assert [tried.strength for tried in chosen.tried] == [0, 0.2]
    again = ValueModel.load(model.save(tmp_path / "v.safetensors"))
    said = prepare(GATE, policy(), again).metadata
    assert said["guidance_strength"] == 0.2 and "guidance_trial" not in said
    assert not caplog.text
    other_task = replace(GATE, id="recoup/Other-v0")
    for task, base, best_of in (
        (GATE, policy("flow"), None),
        (GATE, policy(), 4),
        (other_task, policy(), None),
    ):
        caplog.clear()
        ready = prepare(task, base, again, best_of=best_of)
        assert ready.actor is base and ready.metadata["guidance_strength"] == 0
        assert "Guidance is off" in caplog.text and "recoup train strength" in caplog.text
    assert prepare(GATE, policy("flow"), again, strength=0.1).metadata["guidance_trial"] is True


def test_a_harmful_model_gets_strength_zero():
    harmful = copy.deepcopy(value())
    harmful.last.weight.data *= -1
    chosen = choose_strength(GATE, policy(), harmful, scenes("validation", 20), strengths=[0.2])
    assert chosen.strength == 0 and chosen.tried[1].broken > 0


def test_test_scenes_are_never_used_for_choosing():
    with pytest.raises(UsageError, match="Test scenes"):
        choose_strength(GATE, policy(), value(), scenes("test", 2))


@pytest.mark.parametrize(
    ("outcomes", "strength"),
    [
        ({0: "0011", 0.1: "0111"}, 0),
        ({0: "000011", 0.1: "111000"}, 0),
        ({0: "0001", 0.1: "0111", 0.2: "1101"}, 0.1),
        ({0: "0001", 0.1: "0111", 0.2: "1111"}, 0.2),
    ],
)
def test_a_strength_must_beat_zero_by_more_than_chance(outcomes, strength):
    assert best_strength({s: [c == "1" for c in o] for s, o in outcomes.items()})[0] == strength


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: Guide(value(), -0.1), "strength cannot be"),
        (lambda: Guide(value(), float("nan")), "strength cannot be"),
        (lambda: Guide(value(), 0.1, max_pull=-1), "largest pull cannot be"),
        (lambda: BestOfN(Veering(), Guide(value(), 0), 0), "best of 0"),
        (lambda: Guide(value(), 0.1).steer(np.zeros((1, 3))), "takes 2 state columns"),
        (lambda: best_strength({0.1: [True]}), "compared with 0"),
    ],
)
def test_misuse_is_explained(make, says):
    with pytest.raises((ModelError, UsageError), match=says):
        make()
