"""Which attempts the proxy makes of what it sees, and what is in them."""

import ast
import json
import time

import numpy as np
import pytest
from support.openpi import METADATA, Robot, policy_server, soon
from support.recording import ask, joints, picture, until
from support.releases import exported, planned, rows

import recoup
from recoup.core.errors import ModelError, ReleaseError
from recoup.core.observation import SCENE, STATE, WRIST
from recoup.core.policy import CHUNK
from recoup.core.vocabulary import Role
from recoup.formats.openpi import REQUEST_KEYS, pack_message
from recoup.workflows.proxy.keeper import Keeper


def test_an_attempt_holds_all_that_was_said_and_uneven_times_are_no_defect(proxy, store):
    with proxy(name="pi0") as running:
        for wait_s in (0, 0.4):
            with Robot(running.url) as robot:
                robot.step = round(wait_s * 50)
                robot.ask(6, mood="calm", force=np.ones((2, 3)), jpeg=b"\xff\xd8")
                time.sleep(wait_s)
                last = robot.ask(2, mood="tense", force=np.ones((2, 3)))
                running.send("success")
    kept = list(store.by_id(running.summary.attempts))[-1]
    assert (kept.task, kept.dataset, kept.steps, kept.verdict) == ("stack", "pi0", 8, "pass")
    assert (kept.behaviour, kept.labels[0].source) == ("unchecked", "person")
    said = {"policy": "pi0", "server_metadata": METADATA, "keys_left_out": ["jpeg"]}
    assert said.items() <= kept.metadata.items()
    episode = store.episode(kept.id)
    streams = episode.streams
    np.testing.assert_array_equal(streams["observation.state"].values[0], joints(21))
    np.testing.assert_array_equal(streams[CHUNK].samples[-1], last["actions"])
    np.testing.assert_array_equal(streams["action"].values, streams[CHUNK].samples[:, 0])
    assert streams["observation.force"].samples.shape == (8, 2, 3)
    assert streams["policy.server_timing.infer_ms"].values.tolist() == [[1.5]] * 8
    assert streams["policy.state"].role == "other"
    assert [m.detail for m in episode.markers if m.name == "key:mood"] == ["calm", "tense"]
    shown = list(streams["observation.images.image"].frames.rgb())
    assert np.abs(shown[-1].astype(int) - picture(28)).mean() < 5

    out = exported(store, format="lerobot-v2.1")
    assert f'"actions": "{CHUNK}"' in out.training.openpi and "keys=()" in out.training.openpi
    assert "[:, :3]" in out.training.openpi and "action_horizon=4" in out.training.notes[-1]
    assert [rows(out.path, at)[CHUNK].shape for at in (0, 1)] == [(8, 4, 3)] * 2
    with pytest.raises(ModelError, match="sees only the decisions"):
        recoup.train_policy("r", store=store)
    with pytest.raises(ReleaseError, match="cannot be resampled"):
        planned(store, "[transform.resample]\nrate_hz = 30\n", "other")


def test_a_state_that_is_sent_in_parts_is_also_kept_as_one(proxy, store):
    parts = {"observation/joint_position": np.arange(3.0), "observation/gripper_position": 0.5}
    with policy_server() as address, proxy(address) as running, Robot(running.url) as robot:
        robot.socket.send(pack_message(parts | {"observation/step": 7}))
        robot.socket.recv(30)
    episode = store.episode(running.summary.attempts[0])
    (state,) = episode.signals(Role.STATE)
    assert (state.name, state.values.tolist()) == ("observation.state", [[0, 1, 2, 0.5]])
    assert episode.streams["observation.joint_position"].values.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("family", ["libero", "droid"])
def test_the_policy_trained_on_an_export_takes_the_robots_own_keys(proxy, store, family):
    with policy_server() as address, proxy(address) as running, Robot(running.url) as robot:
        for step in range(8):
            pictures = {SCENE: picture(step), WRIST: picture(step + 9)}
            seen = recoup.Observation({STATE: joints(step), **pictures}, "stack")
            robot.socket.send(pack_message(request := REQUEST_KEYS[family].request(seen)))
            robot.socket.recv(30)
        running.send("success")
    out = exported(store, format="lerobot-v2.1")
    config = ast.walk(ast.parse(f"TrainConfig({out.training.openpi})"))
    (repack,) = (
        n.args[0] for n in config if isinstance(n, ast.Call) and "Repack" in ast.unparse(n.func)
    )
    read, info = ast.literal_eval(repack), json.loads((out.path / "meta/info.json").read_text())
    assert read.keys() == {*request, "actions"} and f"{family}_policy." in out.training.openpi
    assert {*read.values()} <= {*info["features"], "prompt"}


def test_a_connection_a_prompt_a_pause_or_a_command_begins_an_attempt(proxy, store):
    with proxy(pause_s=1) as running, Robot(running.url) as one:
        one.ask(1)
        one.ask(2, prompt="pour")
        running.send("start")
        one.ask(3, prompt="pour")
        running.send("failure", mode="dorp")
        running.send("failure", mode="drop")
        with Robot(running.url) as other:
            for _ in range(4):
                one.ask(), other.ask(prompt="Outcome: success. wipe")
        soon(lambda: len(running.summary.attempts) == 5)
        running.send("success")  # The robot that asked last has gone.
        one.ask(5)
        running.close()
    assert [(r.task, r.steps, r.outcome) for r in store.by_id(store.ids())] == [
        ("stack", 1, "unknown"),
        ("pour", 2, "unknown"),
        ("pour", 3, "failure"),
        ("stack", 4, "unknown"),
        ("wipe", 4, "success"),
        ("stack", 5, "incomplete"),
    ]
    assert running.said("'drop'")
    assert (running.summary.steps, running.summary.lost_steps) == (19, 0)


def test_a_console_labels_the_open_attempt_or_the_one_just_ended(proxy, store):
    running, console = proxy(), recoup.Console(store, "proxy")
    assert (console.state().phase, console.state().watching) == ("idle", True)
    assert "no such attempt" in ask(console, "success").message
    with Robot(running.url) as robot:
        robot.ask(3)
        first = until(console, lambda state: state.cameras).attempt.id
        assert ask(console, "onset").ok
        assert ask(console, "failure", attempt=first, author="ana").ok
        robot.ask(3)
        assert not ask(console, "success", attempt=first).ok
    second = until(console, lambda state: state.phase == "awaiting_outcome").attempt.id
    assert ask(console, "success", attempt=second).ok
    console.send("quit")
    running.wait()
    running.close()
    assert [record.outcome for record in store.by_id([first, second])] == ["failure", "success"]
    assert store.get(first).assessment.onset_s > 0
    assert not console.state().alive


def test_a_store_that_hangs_holds_up_no_robot_and_the_loss_is_marked(proxy, store):
    with proxy(buffer_mb=0.1) as running, Robot(running.url) as robot:
        with store.transaction():  # No other writer has a turn until the robot has finished.
            robot.ask(30)
        running.send("success")
    (kept,) = store.by_id(running.summary.attempts)
    assert kept.steps + kept.metadata["lost_steps"] == 30
    assert (kept.steps, running.summary.lost_steps) == (running.summary.steps, 30 - kept.steps)
    assert [f.severity for f in kept.findings if f.code == "stream.dropped"] == ["fail"]
    assert len(running.said("buffer is full")) == 1


@pytest.mark.usefixtures("proxy")
def test_a_fault_in_the_upkeep_or_in_on_notice_is_told_and_costs_no_step(
    upstream, store, monkeypatch, caplog
):
    def on_notice(notice):
        raise RuntimeError(notice.message)

    monkeypatch.setattr(Keeper, "_write_metadata", lambda self: self._closing or 1 / 0)
    with (
        recoup.Proxy(upstream, store=store, port=0, on_notice=on_notice) as running,
        Robot(running.url) as robot,
    ):
        soon(lambda: "ZeroDivisionError" in caplog.text)
        robot.ask(3)
    assert running.summary.steps == 3
