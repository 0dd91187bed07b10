"""The one loop, on a robot whose own program is an openpi client."""

import contextlib
import threading

import numpy as np
import pytest
from support.cli import recoup as run
from support.openpi import METADATA, Robot, policy_server, soon
from support.recording import picture
from support.robots import Person
from support.servers import free_ports
from websockets.exceptions import ConnectionClosed

import recoup
from recoup.core.errors import RecoupError
from recoup.core.policy import CHUNK, Alarm
from recoup.formats.openpi import pack_message, unpack_message
from recoup.learn.deploy import policy_for

pytestmark = pytest.mark.usefixtures("proxy")

AGAIN = recoup.RetrySettings(attempts=2, adaptation=None, perturbation=None)
ROWS, RATE, TASK = 3, 100, "Push the puck"


def limits(quantity):
    """0.1 a step, as far as 1."""
    both = {"names": ["x", "y"], "lower": -1, "upper": 1}
    action = both | {"quantity": quantity, "rate_hz": RATE, "max_velocity": 0.1 * RATE}
    return recoup.Contract(streams={"action": action, "observation.state": both})


class Arm(threading.Thread):
    """A client with keys of its own. `sent` has what it executed, and `path` where that led."""

    def __init__(self, quantity="delta", wall=np.inf, leaves_at=np.inf, executes=1, **keys):
        super().__init__(daemon=True)
        self.executes = executes
        (self.port,), self.keys, self.wall, self.leaves_at = free_ports(1), keys, wall, leaves_at
        self.gain = {"position": None, "delta": 1, "velocity": 1 / RATE}[quantity]
        self.contract, self.sent, self.path, self.light = limits(quantity), [], [np.zeros(2)], 0

    def run(self):
        with soon(self._connect) as robot, contextlib.suppress(ConnectionClosed):
            self.metadata = robot.metadata
            while len(self.sent) < self.leaves_at:
                seen = {"base_rgb": picture(len(self.sent)), "joints": self.path[-1]}
                robot.socket.send(pack_message(seen | {"light": self.light} | self.keys))
                actions = unpack_message(robot.socket.recv())["actions"]
                assert actions.shape == (ROWS, 2)
                for action in actions[: self.executes]:
                    goal = action if self.gain is None else self.path[-1] + self.gain * action
                    self.path.append(np.minimum(goal, [self.wall, np.inf]))
                    self.sent.append(action)

    def _connect(self):
        with contextlib.suppress(ConnectionRefusedError):
            return Robot(f"ws://127.0.0.1:{self.port}")
        return None

    @contextlib.contextmanager
    def task(self, *script, steps=12, **options):
        self.person = Person(self, *script)
        client = {"rows": ROWS, "port": self.port, "cameras": ["base_rgb"]}
        given = client | {"contract": self.contract, "desks": [self.person]} | options
        self.start()
        try:
            with recoup.OpenpiTask(TASK, seconds=steps / RATE, **given) as task:
                yield task
        finally:
            self.join(30)


@pytest.fixture
def eager():
    """A server that wants to be far away at once. It gives its address and what it was asked."""
    asked = []
    with policy_server(lambda seen: asked.append(seen) or {"actions": [[9.0, 0.0]] * 10}) as at:
        yield f"{at}?steps=4", asked


@pytest.mark.parametrize(
    ("quantity", "wall"), [("position", np.inf), ("delta", np.inf), ("velocity", 0.1)]
)
def test_a_retry_goes_back_and_again_within_the_limits(store, eager, quantity, wall):
    arm, (address, asked) = Arm(quantity, wall, prompt=TASK, mood="calm"), eager
    with arm.task(("Attempt 2", 4, "s"), steps=16) as task:
        done = recoup.record_retries(task, address, AGAIN, episodes=1, store=store)
    path = np.array(arm.path)[:, 0]
    assert np.abs(np.diff(path)).max() < 0.1 + 1e-9
    assert (path.min(), path.max()) == pytest.approx((0, min(wall, 1)))
    assert (arm.metadata, asked[0]["mood"], asked[0]["joints"][0]) == (METADATA, "calm", 0)
    assert asked[4]["joints"][0] == pytest.approx(0)  # The second attempt's first request.
    failed, won = store.by_id(done.ids[0])
    assert [(r.outcome, r.defect) for r in (failed, won)] == [
        ("failure", False),
        ("success", False),
    ]
    streams = store.episode(failed).streams
    assert failed.steps == len(streams["observation.light"]) - 1 == 16
    assert len(streams["observation.images.base_rgb"]) == 17 and CHUNK in streams
    if quantity != "velocity":  # Which lapses whenever this machine is busy.
        np.testing.assert_allclose(streams["action"].values, arm.sent[2:18])
        np.testing.assert_allclose(streams["observation.state"].values[:, 0], path[2:19])


def test_the_policy_sees_the_scene_as_it_is_after_the_reset(store, eager):
    arm, (address, asked) = Arm(), eager
    with arm.task(steps=4) as task:
        show = arm.person.show
        arm.person.show = lambda p: (
            show(p),
            setattr(arm, "light", arm.light + ("Reset" in p.text)),
        )
        recoup.record_rollouts(task, address, episodes=2, store=store)
    assert [(seen["light"], round(seen["joints"][0], 6)) for seen in asked] == [(1, 0), (2, 0)]


def test_improve_learns_to_steer_the_server_and_checks_that_on_the_robot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("workflows.improvement.method", "learn.value_training"):
        monkeypatch.setattr(f"recoup.{module}.LEAST_OF_EACH", 2)
    check = {"validation": 2, "margin": 0.9, "error_rate": 0.5, "cases": 1, "check_every": 1}
    small = {"scenes": 4, "retry": {"attempts": 1}, "value": {"updates": 5}}
    arm, rng = Arm(), np.random.default_rng(0)
    with (
        policy_server(lambda _: {"actions": rng.normal(0.05, 0.05, (10, 2))}) as address,
        arm.task(*[("How did it end?", 0, said) for said in "ssffssss"]) as task,
    ):
        done = recoup.improve(task, address, recoup.ImproveSettings(**small, **check), resets=12)
    (played,) = done.rounds
    assert played.buffers == {"demonstrations": 0, "successes": 2, "failures": 2}
    card = recoup.ValueModel.load("improvement/critic.safetensors").card
    assert (card.settings.chunk, card.rate_hz) == (10, RATE)
    assert played.before == played.after == (True, True)
    assert done.spent.steps == done.spent.resets * task.horizon
    assert max(np.abs(arm.path).max(), 10 * np.abs(arm.sent).max()) < 1 + 1e-9


@pytest.mark.parametrize(("quantity", "executes"), [("delta", 1), ("position", ROWS)])
def test_a_stop_in_the_midst_of_a_chunk_holds_within_a_step(store, eager, quantity, executes):
    arm = Arm(quantity, executes=executes)
    script = "Attempt 1", 2 * executes + executes, "q"  # One reply is for a fresh look.
    with pytest.raises(recoup.StoppedError), arm.task(script) as task:
        recoup.record_retries(task, eager[0], AGAIN, store=store)
    assert arm.path[-1] == pytest.approx([0.2, 0]) and len(eager[1]) == 1
    assert [(each.outcome, each.steps) for each in store.records()] == [("operator_abort", 2)]


def test_a_velocity_lapses_while_the_server_thinks(store):
    def infer(seen):
        soon(lambda: not arm.sent[-1].any())
        return {"actions": np.ones((2, 2))}

    arm = Arm("velocity")
    with policy_server(infer) as address, arm.task(steps=4) as task:
        recoup.record_rollouts(task, address, episodes=1, store=store)
    assert max(place[0] for place in arm.path) == pytest.approx(4 / RATE)


def test_a_monitor_of_decisions_sees_each_once(store, eager):
    class Second(list):
        reset, of_decisions = list.clear, True

        def __bool__(self):
            return True

        def observe(self, sample):
            self.append(sample["observation.state"][0])
            return Alarm(1, None) if len(self) == 2 else None

    arm, monitor = Arm(), Second()
    with arm.task() as task:
        done = recoup.record_retries(
            task, eager[0], AGAIN, monitor=monitor, episodes=1, store=store
        )
    assert monitor == pytest.approx([0, 0.4])
    assert store.get(done.ids[0][0]).steps == 5


@pytest.mark.parametrize(
    ("keys", "options", "said"),
    [
        ({"prompt": "Pour"}, {}, "prompt is 'Pour'"),
        ({}, {"cameras": ["top"]}, "no camera 'top'.*sends: base_rgb"),
        ({"state": np.zeros(3)}, {}, "state has 3 numbers"),
        ({"joints": np.full(2, np.nan)}, {}, "not finite"),
        ({"leaves_at": 6}, {}, "connection to the robot's client has ended"),
    ],
)
def test_what_does_not_fit_ends_the_run(store, eager, keys, options, said):
    arm = Arm(**keys)
    with pytest.raises(RecoupError, match=said), arm.task(**options) as task:
        recoup.record_rollouts(task, eager[0], episodes=1, store=store)
    assert np.any(arm.sent) == ("leaves_at" in keys)


def test_a_server_is_reached_as_it_is_made_ready():
    task = recoup.OpenpiTask(TASK, seconds=1, contract=limits("delta"))
    with policy_server(key="unknown") as locked, pytest.raises(RecoupError, match="HTTP 401"):
        policy_for(task, locked)


def test_the_command_refuses_a_file_without_limits(tmp_path):
    (file := tmp_path / "arm").write_text('task = "Go"\nseconds = 5\n[openpi]\n')
    ran = run("retry", f"openpi:{file}", "--policy", "ws://127.0.0.1:1", "--no-adapt")
    assert (ran.status, "only within limits" in ran.err) == (2, True)
