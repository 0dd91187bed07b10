"""`retry` and `improve` drive a LeRobot `Robot` from the command line, and are killed midway.

The robot is a puck that must reach the wall near y = 0.3. A person looks at it, and types.
"""

import json
import signal
import time
from itertools import count
from pathlib import Path

import numpy as np
from shared.person import at_the_terminal

import recoup

TASK, FPS, STEP = "Push the puck into the slot", 50, 0.1
Path("robot.toml").write_text(f"""
task = "{TASK}"
seconds = 0.32
fps = {FPS}
contract.streams.action = {{lower = -1, upper = 1, max_velocity = {STEP * FPS}}}
robot = {{type = "puck"}}
""")


def demonstration(dice):
    path = np.minimum(np.arange(17) / 14, 1)[:, None] * [0.9, dice.normal(0.3, 0.2)]
    path = path + dice.normal(0, 0.002, path.shape)
    signals = {"observation.state": path[:-1], "action": path[1:]}
    names = dict.fromkeys(signals, ("x.pos", "y.pos"))
    return recoup.episode_from_arrays(
        signals, rate_hz=FPS, names=names, task=TASK, outcome="success"
    )


def sent():
    return np.loadtxt("sent.txt", ndmin=2)


def person(kill_in=None):
    """With `kill_in`, that attempt of theirs is cut off by SIGKILL once the puck moves."""
    begun = count(1)

    def answer(prompt, process):
        if "is running" in prompt and next(begun) == kill_in:
            before, deadline = len(sent()), time.monotonic() + 30
            while len(sent()) == before and time.monotonic() < deadline:
                time.sleep(0.01)
            process.kill()
        elif "How did it end?" in prompt:
            x, y = sent()[-1, 1:]
            return "s" if x > 0.7 and abs(y - 0.3) < 0.15 else "f"
        return "" if "Enter or Start" in prompt else None

    return answer


def killed_and_resumed(command, kill_in):
    """The result, and the attempts. Every one that was begun is among them."""
    earlier = len(store.ids())
    assert at_the_terminal(command, person(kill_in)).returncode == -signal.SIGKILL
    ran = at_the_terminal(command + " --json", person())
    assert ran.returncode == 0
    attempts = store.records(offset=earlier)
    assert [each.outcome == "incomplete" for each in attempts].index(True) == kill_in - 1
    assert sum(each.reviewed for each in attempts) == len(attempts) - 1
    return json.loads(ran.said), attempts


dice, store = np.random.default_rng(0), recoup.Store.open(".recoup", create=True)
recoup.keep_episodes(store, [demonstration(dice) for _ in range(30)], name="shown")
recoup.build_release("value", name="shown")
small = recoup.PolicySettings(width=64, depth=2, updates=500, steps=4)
recoup.train_policy("shown", small).save("policy.safetensors")

given = "robot.toml --policy policy.safetensors"
retry = f"retry {given} --episodes 5 --attempts 2 --no-adapt"
done, attempts = killed_and_resumed(retry, 4)
assert done["before"]["total"] >= 1 and done["before"]["total"] + len(done["scenes"]) == 5
won = sum(each.outcome == "success" for each in attempts)
assert won == done["before"]["count"] + done["successes"]["count"]
assert any(each.retry_of for each in attempts), "no retry was needed"

brief = "scenes=4 validation=3 margin=0.9 error_rate=0.5 cases=0 check_every=1 update.updates=20"
brief += " lean=0 update.sharpness=0 retry.adaptation=none"
improve = f"improve {given} --resets 11 " + " ".join(f"--set {each}" for each in brief.split())
run, attempts = killed_and_resumed(improve, 3)
assert any("check" in each.metadata for each in attempts)
assert sum(each.retry_of is None for each in attempts) == run["spent"]["resets"] <= 11
recoup.load_policy("improvement/policy.safetensors")

times, path = sent()[:, 0], sent()[:, 1:]
assert np.abs(path).max() <= 1 and np.abs(np.diff(path, axis=0)).max() <= STEP + 1e-9
assert np.median(np.diff(times)) > 0.99 / FPS and recoup.verify(store).ok
print(f"{len(path)} actions were sent, all within the limits, and two kills lost no attempt.")
