"""Rollouts and retries on a live task. `interop/lerobot/robot.py` uses LeRobot's classes."""

import os
import signal
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from support.cli import recoup as run
from support.recording import until
from support.robots import CAMERA, CONTRACT, LIMITS, RATE, Person, Puck, Towards, puck_task

import recoup
from recoup.collect.live.desk import TerminalDesk
from recoup.collect.spool import BackgroundChecker
from recoup.core.control import ActionLimits, RunningAttempt, run_attempts, withdraw
from recoup.core.policy import Alarm
from recoup.learn.retry.lookout import SceneCritic
from recoup.sim.rollout import Rollout
from recoup.workflows.improvement.history import Spent

AGAIN = recoup.RetrySettings(attempts=2, adaptation=None, perturbation=None)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(BackgroundChecker, "ask", lambda *_: None)  # The recorder then checks.
    with recoup.Store.open(tmp_path / "store", create=True) as opened:
        yield opened


def endings(store):
    return [(each.outcome, each.metadata.get("ended_by")) for each in store.records()]


def value_model(task):
    walks = np.random.default_rng(0).uniform(-1, 1, (10, 13, 2))
    said = ("success", "failure") * 5
    labels = [recoup.Label(author="test", source="import", outcome=each) for each in said]
    earlier = [Rollout(task, n, w, w[1:], labels[n]).episode() for n, w in enumerate(walks)]
    return recoup.train_value(earlier, recoup.ValueSettings(chunk=4, width=8, updates=1))


def test_a_retry_goes_back_along_its_path_within_the_limits_and_all_is_kept(store):
    script = ("Attempt 1", 6, "f drop"), ("Attempt 2", 8, "s"), ("Attempt 1", 3, "r dorp")
    task, robot, person = puck_task(*script)
    with task:
        done = recoup.record_retries(task, Towards(), AGAIN, episodes=2, store=store)
    assert (str(done.successes), robot.is_connected) == ("1 of 2 (50%)", False)
    path = np.array([[0, 0], *robot.sent])
    assert np.abs(np.diff(path, axis=0)).max() < 0.1 + 1e-9
    assert min(np.diff(robot.times[:6])) > 0.9 / RATE
    assert np.allclose(path[6:13], path[6::-1]) and np.allclose(path[-1], 0)
    assert sum("straight home" in text for text in person.shown) == 2
    failed, won, lost = store.records()
    assert [[failed.id, won.id], [lost.id]] == done.ids and won.retry_of == failed.id
    assert endings(store) == [("failure", "person"), ("success", "success"), ("failure", "person")]
    assert (failed.assessment.mode, failed.assessment.recovered) == ("drop", True)
    assert (lost.assessment.recoverable, lost.labels[0].note) == (False, "dorp")
    assert won.reviewed and failed.negative and won.verdict != "fail"
    assert (won.metadata["withdrawal_steps"], won.metadata["limited_steps"]) == (6, 8)
    streams = store.episode(won).streams
    assert np.allclose(streams["action"].values, path[13:21])
    assert np.allclose(streams["observation.state"].values, path[12:21])
    assert next(iter(streams[CAMERA].frames.rgb())).shape == (48, 64, 3)


def test_after_a_value_models_alarm_it_goes_part_of_the_way_back_and_keeps_its_grip(
    store, monkeypatch
):
    class Gripping(Puck):
        def get_observation(self):
            return super().get_observation() | {"y.pos": min(self.at[1], 0.2)}

    def values(model, seen, task):
        places = [each["observation.state"][0] for each in seen]
        return np.interp(places, [0, 0.8, 1], [0.5, 0.9, 0.1])

    script = ("Attempt 2", 3, "s"), ("Outcome: incomplete", 0, "r")
    task, robot, person = puck_task(*script, robot=Gripping(), steps=16)
    critic = value_model(task)
    monkeypatch.setattr(recoup.ValueModel, "values", values)
    settings = recoup.RetrySettings(attempts=2, alarm=0.5, backing={"lead": 2})
    done = recoup.record_retries(task, Towards(), settings, critic=critic, episodes=2, store=store)
    alarmed = ("incomplete", "alarm")
    assert endings(store) == [alarmed, ("success", "success"), alarmed]
    (stopped, again), late = done.scenes[0].tries, done.scenes[1]
    assert stopped.steps == 13 and np.allclose(again.rollout.states[0], [0.6, 0.2])
    assert np.allclose(robot.sent[12 + again.withdrawal_steps], [0.6, 0.5])
    assert np.abs(np.diff(robot.sent[: done.scenes[0].steps], axis=0)).max() < 0.1 + 1e-9
    assert late.steps == 13 and "How did it end?" not in person.shown


@pytest.mark.parametrize("outcomes", ["person", "rule"])
def test_an_alarm_after_the_task_is_done_does_not_undo_it(store, outcomes):
    rule = {"stream": "observation.state", "column": "x.pos", "at_least": 0.05, "at": "end"}
    given = {"contract": CONTRACT | {"success": rule}, "outcomes": outcomes}
    task, robot, _ = puck_task(("An alarm", 0, "s"), **given)
    jumpy = SimpleNamespace(reset=int, observe=lambda _: Alarm(1, None))
    done = recoup.record_retries(task, Towards(), AGAIN, monitor=jumpy, episodes=1, store=store)
    assert endings(store) == [("success", "success")] and len(robot.sent) == 1
    assert done.first_attempt.count == 1


def test_an_arm_that_was_moved_at_rest_does_not_leap_to_its_last_command(store):
    task, robot, person = puck_task(steps=6)
    show, leaps = person.show, []

    def sag(prompt):
        show(prompt)
        if "How did" in prompt.text or "Clear the way" in prompt.text:
            robot.at = np.array([-0.8, -0.8])
            leaps.append(len(robot.sent))

    person.show = sag
    with task:
        recoup.record_retries(task, Towards(), AGAIN, episodes=1, store=store)
    assert len(leaps) == 3 and all(np.abs(robot.sent[n] + 0.8).max() < 0.1 + 1e-9 for n in leaps)


def test_a_run_that_is_stopped_between_attempts_keeps_its_home(store):
    task, robot, _ = puck_task(("Clear the way", 0, "q"), steps=3)
    with pytest.raises(recoup.StoppedError):
        recoup.record_rollouts(task, Towards(), episodes=2, store=store)
    task = puck_task(robot=robot, steps=3)[0]
    (second,) = recoup.record_rollouts(task, Towards(), episodes=2, store=store).rollouts
    assert np.allclose(second.states[0], 0)


@pytest.mark.parametrize(
    ("how", "when"),
    [
        ("SIGINT", "thinking"),
        ("SIGTERM", "withdrawing"),
        ("key", "moving"),
        ("console", "thinking"),
        ("console", "withdrawing"),
    ],
)
def test_nothing_is_sent_after_a_stop_and_the_attempt_is_kept(store, how, when):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    count, console = 14 if when == "withdrawing" else 4, recoup.Console(store, "robot")

    def stop(due):
        if due and len(robot.sent) == count and how == "key":
            person.script.append(("", 0, "q"))
        elif due and len(robot.sent) == count and how == "console":
            until(console, lambda state: state.alive)
            console.send("safety_stop")
        elif due and len(robot.sent) == count:
            signal.raise_signal(getattr(signal, how))

    task, robot, person = puck_task(robot=Puck(lambda _: stop(when != "thinking")))
    policy = Towards(thinking=lambda: stop(when == "thinking"))
    with pytest.raises(recoup.StoppedError):
        recoup.record_retries(task, policy, AGAIN, store=store)
    (kept,) = store.records()
    outcome = "failure" if when == "withdrawing" else "operator_abort"
    assert kept.outcome == ("safety_stop" if how == "console" else outcome)
    assert len(robot.sent) == count and len(store.episode(kept).streams["action"]) == min(count, 12)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_killed_run_loses_no_attempt_and_goes_on_from_the_terminal(store):
    whole = Towards(size=(48, 64))  # A fork has none of the threads that resize pictures.

    def sitting(robot, *script):
        """The person's lines go through standard input."""
        person, (heard, said) = Person(robot, *script, usual="s"), os.pipe()
        words = {"start": b"\n", "success": b" Succ\r\n", "failure": b"f\n"}

        def type_them():
            for each in person.heard():
                os.write(said, words[each.verb])
            return []

        typist = SimpleNamespace(show=person.show, heard=type_them)
        task = puck_task(robot=robot, steps=40, desks=[typist, TerminalDesk()])[0]
        usual = os.dup(0)
        os.dup2(heard, 0)
        try:
            return recoup.record_retries(task, whole, AGAIN, episodes=3, store=store.path)
        finally:
            os.dup2(usual, 0)

    if not (child := os.fork()):
        try:
            signal.alarm(120)
            robot = Puck(lambda count: count == 55 and os.kill(os.getpid(), signal.SIGKILL))
            sitting(robot, ("Attempt 1", 3, "f"), ("Attempt 2", 3, "s"))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    (robot := Puck()).at = np.array([1.0, 0.5])
    done = sitting(robot, ("Attempt 1", 2, "s"), ("Attempt 1", 2, "s"))
    assert (str(done.before), str(done.successes)) == ("1 of 1 (100%)", "2 of 2 (100%)")
    outcomes = [outcome for outcome, _ in endings(store)]
    assert outcomes == ["failure", "success", "incomplete", "success", "success"]
    assert len(store.episode(store.records()[2]).streams["action"]) >= 10
    assert np.allclose(store.episode(done.ids[0][0]).streams["observation.state"].values[0], 0)
    assert sitting(robot, *[("Attempt 1", 1, "s")] * 3).before is None


def test_a_slip_of_the_hand_halts_and_never_starts(store, caplog):
    task, robot, person = puck_task(("Attempt 1", 0, "wait!"), ("How did", 0, "r"), steps=3)
    person.script += [("Attempt 1", 2, ""), ("How did", 0, "a")]
    done = recoup.record_retries(task, Towards(), AGAIN, episodes=2, store=store)
    assert [[each.steps for each in scene.tries] for scene in done.scenes] == [[0], [2]]
    assert endings(store) == [("failure", "person"), ("operator_abort", "person")]
    person.script += [("How did", 0, "x")]
    with pytest.raises(recoup.StoppedError):
        recoup.record_rollouts(task, Towards((0, 0)), store=store)
    assert endings(store)[2:] == [("safety_stop", "stop")] and max(robot.sent[2]) < 0.2
    person.script += [("Scene", 0, "q")]
    with pytest.raises(recoup.StoppedError):
        recoup.record_rollouts(task, Towards((0, 0)), store=store)
    assert "stopped after 1 of 100 scenes" in caplog.text


class Leader:
    name = "leader"

    def get_action(self):
        return {"y.pos": -9.0, "x.pos": 0.0}


def test_a_takeover_is_limited_and_recorded_and_no_success_of_the_policy(store):
    script = ("Attempt 1", 2, "t"), ("taken over", 15, "h"), ("Attempt 1", 3, "s")
    task, robot, _ = puck_task(*script, teleop=Leader())
    done = recoup.record_retries(task, Towards(), AGAIN, episodes=1, store=store)
    assert done.successes.count == 0 and endings(store) == [("success_with_correction", "person")]
    (helped,) = store.records()[0].assessment.interventions
    assert (helped.start_s, helped.end_s, helped.missing) == (2 / RATE, 17 / RATE, ())
    assert np.allclose(robot.sent[16], [0, -1]) and np.allclose(robot.sent[-1], [0.3, -0.7])
    assert np.abs(np.diff(robot.sent, axis=0)).max() < 0.1 + 1e-9


def test_a_scene_that_is_given_up_is_taken_over_reset_or_stopped(store, monkeypatch):
    hopeless = "unlikely to work"
    script = (hopeless, 0, "t"), ("taken over", 5, "s"), (hopeless, 0, ""), (hopeless, 0, "x")
    task, _, person = puck_task(*script, teleop=Leader(), steps=3)
    monkeypatch.setattr(SceneCritic, "now", lambda *_: 0.0)
    task, critic = task.staging("Put the puck on the mark."), value_model(task)
    done = recoup.record_retries(task, Towards(), AGAIN, critic=critic, episodes=2, store=store)
    first, helped, reset = store.records()
    assert done.ids == [[first.id, helped.id], [reset.id]] and not done.successes.count
    assert (helped.retry_of, helped.outcome) == (first.id, "success_with_correction")
    assert hopeless in helped.assessment.interventions[0].trigger
    assert [each.steps for each in done.scenes] == [3 + 3 + 5, 3 + 3]
    assert Spent().after(store.records()) == Spent(resets=2, steps=17)
    assert "Scene 1. Put the puck on the mark." in person.shown[0]
    with pytest.raises(recoup.StoppedError):
        recoup.record_retries(task, Towards(), AGAIN, critic=critic, store=store)
    assert store.records()[-1].outcome == "safety_stop"
    assert Spent().after(store.records()) == Spent(resets=3, steps=23)


@pytest.mark.parametrize(
    ("prompt", "steps", "charged"), [("going back", 2, 6), ("Attempt 2", 1, 9), ("Clear", 0, 12)]
)
def test_a_safety_stop_is_recorded_and_all_steps_charged_wherever_it_comes(
    store, prompt, steps, charged
):
    task = puck_task((prompt, steps, "x"), steps=4)[0]
    with pytest.raises(recoup.StoppedError):
        recoup.record_retries(task, Towards(), AGAIN, store=store)
    assert store.records()[-1].outcome == "safety_stop"
    assert Spent().after(store.records()) == Spent(resets=1, steps=charged)


def test_a_suite_is_run_on_the_robot_goes_on_after_a_stop_and_keeps_a_history(store, monkeypatch):
    recoup.record_rollouts(puck_task(steps=3)[0], Towards(), episodes=1, store=store)
    (case,) = recoup.freeze_suite("known", recoup.Filter(), store=store).cases

    def regress(*script, usual="s"):
        task, _, person = puck_task(*script, usual=usual, steps=3)
        monkeypatch.setattr("recoup.workflows.live.read_task", lambda _: task)
        given = "--task", "robot.toml", "--policy", "p", "--trials", 2, "--store", store.path
        ran = run("regress", "run", "known", *given)
        return ran, sum(f"start of attempt {case.id}" in text for text in person.shown)

    monkeypatch.setattr("recoup.learn.deploy.load_policy", lambda *_: Towards())
    ran, asked = regress(("How did", 0, "s"), ("is running", 1, "q"))
    assert (ran.status, asked) == (2, 2)
    ran, asked = regress()
    assert (ran.status, asked) == (0, 1) and "1 fixed" in ran.out
    ran, asked = regress(("How did", 0, "f"), ("How did", 0, "s"))
    assert "0 fixed" in ran.out and "the history" in ran.out and asked >= 2
    assert all(each.held_out for each in store.records()[1:])
    with pytest.raises(recoup.RecoupError, match="is live"):
        recoup.run_suite("known", Towards(), task=puck_task()[0], store=store)
    other = replace(store.episode(case.id), id=None, task="Pour", metadata={})
    recoup.keep_episodes(store, [other], name="other")
    recoup.freeze_suite("known", recoup.Filter(dataset="other"), extend=True, store=store)
    ran, asked = regress()
    assert (ran.status, asked) == (2, 0) and "a suite for each task" in ran.err


def test_a_judge_without_its_encoder_is_refused_before_the_first_scene(store, tmp_path):
    task, _, person = puck_task(outcomes="judge", encoder=str(tmp_path))
    with pytest.raises(recoup.RecoupError):
        recoup.record_rollouts(task, Towards(), store=store)
    assert not person.shown


def test_the_contracts_rule_gives_outcomes_and_nobody_is_asked(store):
    rule = {"stream": "observation.state", "column": "x.pos", "at_least": 0.45, "at": "any"}
    task, _, person = puck_task(contract=CONTRACT | {"success": rule}, outcomes="rule")
    for goal in (1.0, 0.3):
        recoup.record_rollouts(task, Towards((goal, 0)), episodes=1, store=store)
    assert endings(store) == [("success", "success"), ("failure", "timeout")]
    won = store.records()[0]
    assert len(store.episode(won).streams["action"]) == 5 and not won.reviewed
    assert "label.criteria" not in {finding.code for finding in won.findings}
    assert "How did it end?" not in person.shown


def test_the_judge_takes_over_from_the_person_and_its_label_stays_a_models(store):
    task, _, person = puck_task(outcomes="judge", encoder="pixels", steps=4, contract={
        "streams": {"action": LIMITS | {"max_velocity": RATE}}
    })  # fmt: skip
    policy, dice = Towards(), np.random.default_rng(0)

    def choose():
        person.usual = "sf"[len(store.ids()) % 2]
        policy.goal = (0.8, 0) if person.usual == "s" else dice.uniform(-1, -0.4, 2)

    policy.thinking = choose
    for task.outcomes, count in ("judge", 1), ("person", 9), ("judge", 2):
        done = recoup.record_rollouts(task, policy, episodes=count, store=store)
    assert [each.succeeded for each in done.rollouts] == [False, True]
    assert (done.model_labelled, person.shown.count("How did it end?")) == (2, 10)
    assert [(r.outcome, r.reviewed) for r in store.by_id(done.ids)] == [("unknown", False)] * 2


class Cart(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-9, 9, (1,), np.float64)
    made, sent = [], []

    def reset(self, *, seed=None, options=None):
        self.made.append(self)
        self.place = np.zeros(1)
        return self.place, {}

    def step(self, action):
        self.sent.append(float(action[0]))
        self.place = self.place + action / RATE
        return self.place, 0, False, False, {}


def test_a_velocity_lapses_while_the_policy_thinks_and_at_the_end():
    streams = {
        "action": {"quantity": "velocity", "max_velocity": 2},
        "observation.state": {"lower": -1, "upper": 1},
    }
    contract, body = recoup.Contract(streams=streams), recoup.GymTask("cart", Cart, 4, RATE)
    task = recoup.LiveTask(body, contract=contract, outcomes="environment", desks=[Person(Cart)])

    def act(observations, rngs):
        deadline = time.monotonic() + 20
        while any(Cart.sent[-1:]):
            assert time.monotonic() < deadline
            time.sleep(0.005)
        return np.full((1, 2, 1), 9.0)

    rollouts = recoup.roll_out(task, SimpleNamespace(act=act), [0, 1])
    assert Cart.sent.count(2) == 8 and Cart.sent.count(0) >= 4
    assert Cart.sent[-1] == 0 and Cart.made[0] is Cart.made[1]
    assert {(r.label.outcome, r.label.source) for r in rollouts} == {("failure", "import")}


@pytest.mark.parametrize(("own", "start"), [(False, 0.2), (True, 0.1)])
def test_an_environments_failure_is_over_once_the_arm_has_gone_back(own, start):
    class Slipping(Cart):
        made, sent = [], []

        def step(self, action):
            return *super().step(action)[:4], {"failure": len(self.sent) == 3}

        def withdrawal(self):
            return [np.array([-0.1])] * 2 * own

    streams = {
        "action": {"quantity": "delta", "scale": 1 / RATE, "max_velocity": 9 * RATE},
        "observation.state": {"lower": -1, "upper": 1},
    }
    contract, body = recoup.Contract(streams=streams), recoup.GymTask("cart", Slipping, 4, RATE)
    task = recoup.LiveTask(body, contract=contract, desks=[Person(Slipping)])
    world, limits = task.start(0), ActionLimits.of(task)
    policy = SimpleNamespace(act=lambda *_: np.full((1, 1, 1), 0.1))
    run_attempts(policy, [RunningAttempt(world, None, limits, 4, task=task)])
    withdraw(world, limits, path=world.back(1))
    run_attempts(policy, [again := RunningAttempt(world, None, limits, 4, task=task)])
    assert again.stopped_by == "timeout" and np.allclose(again.states[0], start / RATE)


def test_a_robot_that_fails_or_lacks_limits_is_named_and_loses_nothing(store):
    task, robot, _ = puck_task(contract=None)
    with pytest.raises(recoup.RecoupError, match=r"will not move.*max_velocity"):
        recoup.record_rollouts(task, Towards(), store=store)
    assert not robot.is_connected
    hidden = SimpleNamespace(name="wrapped", horizon=4, spaces=task.spaces, start=task.start)
    with pytest.raises(recoup.RecoupError, match="No contract limits"):
        recoup.roll_out(hidden, Towards(), [0])
    assert not robot.sent
    task = puck_task(robot=Puck(lambda count: 1 / (count - 3)))[0]
    with pytest.raises(recoup.RecoupError, match="The robot failed with ZeroDivisionError"):
        recoup.record_rollouts(task, Towards(), store=store)
    assert endings(store) == [("incomplete", None)]
    with pytest.raises(recoup.RecoupError, match="Nobody can be asked"):
        recoup.roll_out(puck_task(desks=[])[0], Towards(), [0])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('task = "Push"', "either a [robot] table or gym"),
        ('[robot]\ntype = "so101_follower"\ntask = "Push"', "above the first table"),
        ('gym = "Pendulum-v1"\noutcome = "rule"', "Did you mean 'outcomes'?"),
        ('gym = "Pendulum-v1"\ncontract = "none.toml"', "Cannot read the contract"),
        ('gym = "Pendulum-v1"\n[contract.streams.action]\nlower = -1', "'gym:Pendulum-v1' is live"),
        ('task = "Push"\nseconds = 9\n[robot]\ntype = "x"', "LeRobot cannot be imported"),
    ],
)
def test_a_task_file_that_cannot_run_says_why(tmp_path, monkeypatch, text, said):
    monkeypatch.setitem(sys.modules, "lerobot.robots", None)
    (path := tmp_path / "robot.toml").write_text(text)
    ran = run("rollout", f"lerobot:{path}", "--policy", "p", "--store", tmp_path / "store")
    assert ran.status == 2 and said in ran.err and not (tmp_path / "store").exists()


def test_a_task_file_is_read_as_people_type_it(store, tmp_path, monkeypatch):
    text = (
        'task = "Push\xa0it "\nseconds = 0.03\nfps = 100\nhome = {x.pos = -0.3}\nrobot.type = "p"\n'
    )
    text += "[contract.streams.action]\nlower = -1\nupper = 1\nmax_velocity = 10\n"
    (path := tmp_path / "robot.toml").write_text(text, "utf-8-sig", newline="\r\n")
    robot = Puck()
    monkeypatch.setattr("recoup.workflows.live.device_from", lambda *_: robot)
    monkeypatch.setattr("recoup.collect.live.lerobot.TerminalDesk", lambda: Person(robot))
    done = recoup.record_rollouts(str(path), Towards(), episodes=2, store=store)
    assert [each.task for each in store.records()] == ["Push it"] * 2
    assert np.allclose([each.states[0] for each in done.rollouts], [[-0.3, 0], [-0.3, 0.3]])


def test_the_metadata_that_the_console_is_reading_never_changes(store):
    with recoup.Recorder(store) as recorder, recorder.attempt() as attempt:
        shown = attempt.metadata
        attempt.annotate(waited_s=1.0)
    assert "waited_s" in attempt.metadata.keys() - shown.keys()
