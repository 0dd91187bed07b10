"""`improve` on a toy robot, with a person who follows a script."""

import numpy as np
import pytest
from support.robots import CAMERA, Towards, puck_task

import recoup
from recoup.core.errors import ContractError, StoppedError
from recoup.workflows import live
from recoup.workflows.improvement import history, method
from recoup.workflows.improvement.lerobot import LeRobotTrainer

SETTINGS = recoup.ImproveSettings(
    scenes=4,
    retry={"attempts": 1},
    value={"chunk": 4, "updates": 5},
    validation=2,
    margin=0.9,
    error_rate=0.5,
    cases=1,
    check_every=1,
)
END = "How did it end?"


def test_it_is_stopped_goes_on_and_lets_no_judge_promote(tmp_path, monkeypatch):
    def judged(store, encoder, id):
        if store.get(id).metadata["scene"] < 2:  # Of the later ones it is unsure.
            label = recoup.Label(author="judge", source="model", outcome="success", confidence=0.9)
            store.add_labels([(id, label)])
            return label
        asked.append(id)
        return None

    def sitting(*script):
        task, robot, person = puck_task(*script, outcomes="judge", encoder="pixels")
        with task:
            return recoup.improve(task, Towards((0.5, 0.5)), SETTINGS, resets=14), robot, person

    asked = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(live, "_judged", judged)
    monkeypatch.setattr(method, "LEAST_OF_EACH", 2)
    monkeypatch.setattr("recoup.learn.value_training.LEAST_OF_EACH", 2)
    with pytest.raises(ContractError, match="will not move"):
        recoup.improve(puck_task(contract=None)[0], Towards(), SETTINGS, resets=14)
    with pytest.raises(StoppedError):  # After the collection, and one trial.
        sitting(*[(END, 0, "f")] * 2, (END, 0, "s"), ("is running", 3, "q"))
    run, robot, person = sitting((END, 0, "a"), (END, 0, "s"))

    (played,) = run.rounds
    assert (played.first_time, played.failed, played.model_labelled, len(asked)) == (2, 2, 2, 2)
    assert played.buffers == {"demonstrations": 0, "successes": 2, "failures": 2}
    assert (played.before, played.after) == ((True, False), (True, False))
    assert (played.checks, run.spent.resets, played.promoted) == (10, 14, True)
    assert run.start.settings["explore"]["size"] == 0.02
    (case,) = recoup.list_suites()[0].cases
    assert sum(f"Set up the start of attempt {case.id}" in text for text in person.shown) == 4
    assert np.abs(robot.sent).max() <= 1
    with recoup.Store.open() as store:
        trials = store.records(recoup.Filter(dataset="improvement-checks"))
        assert all(each.held_out for each in trials)
        assert CAMERA in store.episode(trials[-1].id).streams


def test_an_attempt_that_was_killed_before_its_first_sample_is_charged(tmp_path):
    with recoup.Store.open(tmp_path / "store", create=True) as store:
        with store.transaction() as transaction:  # All that such a kill leaves.
            for marks in ({}, {"check": "fresh"}, {"check": "fresh"}, {"round": 2}):
                transaction.open_attempt(metadata={"improvement": "run", "round": 1} | marks)
        kept = [history.attempts_of(store, "run", 1, checks=each) for each in (False, True)]
    assert [history.Spent().after(each).resets for each in kept] == [1, 2]


def test_a_checkpoints_critic_is_given_its_pictures():
    learner = LeRobotTrainer(puck_task()[0], Towards(), None, None, ())
    assert learner.reading(SETTINGS).viewing.cameras == (CAMERA,)
