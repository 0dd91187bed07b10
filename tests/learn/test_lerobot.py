"""The adapter's arithmetic. `interop/lerobot/guide.py` runs it on LeRobot's own classes."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.learning import value

from recoup.core.errors import ModelError
from recoup.core.observation import SCENE, STATE, Observation
from recoup.learn.guidance import Guide
from recoup.learn.lerobot.guide import LeRobotGuide

STATES = np.array([[0.6, 0.2], [0.6, -0.2]])
CLEAN = torch.tensor([0.4, 0.1, 7.0]).repeat(2, 6, 1)
STATS = {"action": {"min": [0, 0], "max": [4, 4], "mean": [1, 1], "std": [3, 3]}}


def policy_with(mode, executes=4):
    chunks = {"chunk_size": 8, "n_action_steps": executes, "action_feature": None}
    return SimpleNamespace(config=SimpleNamespace(normalization_mapping={"ACTION": mode}, **chunks))


@pytest.mark.parametrize("noise_at_one", [True, False])
def test_a_guided_velocity_leads_to_the_shifted_chunk(noise_at_one):
    guide, sign, mixed = Guide(value(), 0.1), 1 if noise_at_one else -1, torch.ones(2, 6, 3)
    adapter = LeRobotGuide(guide, centre=[0.2, -0.1], spread=[0.5, 2.0])
    guided = adapter.velocity(
        lambda x, _: sign * (x - CLEAN) / 0.3, STATES, noise_at_one=noise_at_one
    )
    reached = mixed - sign * 0.3 * guided(mixed, torch.full((2,), 0.3 if noise_at_one else 0.7))
    centre, spread = torch.tensor([[0.2, -0.1], [0.5, 2.0]])
    wanted = guide.steer(STATES)(CLEAN[..., :2] * spread + centre)
    torch.testing.assert_close(reached[..., :2] * spread + centre, wanted)
    torch.testing.assert_close(reached[..., 2], CLEAN[..., 2])


def test_pictures_reach_the_guide_from_lerobots_batch_or_from_one_observation(monkeypatch):
    def shown(given):
        got = []
        monkeypatch.setattr(Guide, "steer", lambda _, seen: got.extend(seen) or (lambda x: x))
        guided = LeRobotGuide(Guide(value(), 0.1)).velocity(lambda x, _: x, given)
        assert not got
        for _ in range(2):
            guided(CLEAN, torch.ones(2))
        return [dict(seen) for seen in got]

    pictures = np.random.default_rng(0).integers(256, size=(2, 4, 5, 3), dtype=np.uint8)
    wanted = [{STATE: state, SCENE: p} for state, p in zip(STATES, pictures, strict=True)]
    floats = torch.from_numpy(pictures).permute(0, 3, 1, 2) / 255
    batch = {STATE: torch.from_numpy(STATES), SCENE: floats, "task": "push"}
    np.testing.assert_equal(shown(batch), wanted)
    np.testing.assert_equal(shown(Observation(wanted[0])), wanted[:1])
    with pytest.raises(ModelError, match="before preprocessing"):
        shown(batch | {SCENE: floats - 0.5})


def test_the_normalisation_follows_the_policy():
    guide = Guide(value(), 0.1)
    found = [LeRobotGuide.of(policy_with(m), guide, STATS) for m in ("MIN_MAX", "MEAN_STD")]
    assert [(own.centre[0], own.spread[0]) for own in found] == [(2, 2), (1, 3)]
    with pytest.raises(ModelError, match="lack 'q01'"):
        LeRobotGuide.of(policy_with("QUANTILES"), guide, STATS)


def test_a_value_model_of_another_chunk_or_other_units_is_refused():
    guide, degrees = Guide(value(), 0.1), {"min": torch.zeros(2), "max": torch.full((2,), 90.0)}
    with pytest.raises(ModelError, match="--set chunk=8"):
        LeRobotGuide.of(policy_with("MIN_MAX", executes=8), guide, STATS)
    with pytest.raises(ModelError, match="other units"):
        LeRobotGuide.of(policy_with("MIN_MAX"), guide, {"action": degrees})


def test_a_policy_without_a_known_sampler_is_refused():
    with (
        pytest.raises(ModelError, match="use best-of-N"),
        LeRobotGuide(Guide(value(), 0.1)).steering(object(), STATES),
    ):
        pass
