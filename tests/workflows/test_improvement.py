import json
import shutil
from collections import Counter
from dataclasses import replace

import pytest
from support.cli import recoup
from support.reaching import (
    CRITIC,
    POLICY,
    SLOT,
    Slot,
    Straight,
    able_policy,
    critic,
    demonstrations,
    hard_scenes,
)

from recoup import (
    ChunkPolicy,
    Contract,
    Filter,
    GymTask,
    ImproveSettings,
    Label,
    RecoupError,
    RetrySettings,
    Store,
    ValueSettings,
    build_release,
    compare,
    declare_holdout,
    freeze_suite,
    improve,
    keep_episodes,
    open_release,
    record_rollouts,
    roll_out,
    scenes,
    train_policy,
    verify,
)
from recoup.core.stream import Clock
from recoup.core.vocabulary import ClockKind

SETTINGS = ImproveSettings(
    scenes=15,
    explore={"size": 0.3, "share": 1},
    lean=0.3,
    retry={"attempts": 2, "adaptation": {"learning_rate": 2e-3, "updates": 5}},
    critic=CRITIC.model_copy(update={"updates": 100}),
    update={"updates": 250, "batch": 64, "learning_rate": 1e-2},
    check_every=2,
    validation=20,
    margin=0.2,
    error_rate=0.2,
    cases=2,
)
TINY = SETTINGS.model_copy(
    update={"lean": 0, "retry": SETTINGS.retry.model_copy(update={"adaptation": None})}
    | {"update": SETTINGS.update.model_copy(update={"sharpness": 0, "updates": 1})}
    | {"check_every": 1, "validation": 2, "margin": 0.9, "error_rate": 0.5, "cases": 0}
)
CHECK = 4  # What TINY's takes: after two ties, it calls a candidate no worse.
BUDGET = 30 + 2 * (2 * 2 + 15)
HURRIED = replace(SLOT, steps=8)  # Every attempt at it fails.


class Unrepeatable(Slot):
    def reset(self, *, seed=None, options=None):
        return super().reset()


def as_a_recorder_has_it(episode):
    executed = replace(episode.streams["action"], name="executed_action")
    return replace(episode, streams={**episode.streams, executed.name: executed})


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    """A store with demonstrations, and a policy that learnt from them."""
    folder = tmp_path_factory.mktemp("begun")
    with Store.open(folder / ".recoup", create=True) as store:
        keep_episodes(store, map(as_a_recorder_has_it, demonstrations()), name="shown")
        build_release("value", name="shown", store=store)
        train_policy("shown", POLICY, store=store).save(folder / "first.safetensors")
    return folder


@pytest.fixture(scope="module")
def finished(begun, tmp_path_factory):
    folder = shutil.copytree(begun, tmp_path_factory.mktemp("finished") / "run")
    options = {"resets": BUDGET, "store": folder / ".recoup", "out": folder / "improvement"}
    return folder, improve(SLOT, folder / "first.safetensors", SETTINGS, **options)


@pytest.fixture
def here(begun, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(begun, tmp_path / "here"))


def successes(path):
    return sum(r.succeeded for r in roll_out(SLOT, ChunkPolicy.load(path), scenes("test", 50)))


def test_the_policy_gets_better_and_every_earlier_one_is_kept(finished):
    folder, run = finished
    models = folder / "improvement"
    assert successes(models / "policy.safetensors") > successes(folder / "first.safetensors") + 10
    assert (models / "policy-0.safetensors").read_bytes() == (
        folder / "first.safetensors"
    ).read_bytes()
    before, last = (each.candidate for each in run.rounds)
    assert ChunkPolicy.load(models / "policy.safetensors").card.parent == before.fingerprint
    with Store.open(folder / ".recoup") as store:
        assert store.blob(last.sha256) == (models / "policy.safetensors").read_bytes()
        assert verify(store).ok


def test_the_critic_learns_from_all_three_buffers_and_the_policy_from_two(finished):
    folder, run = finished
    last = run.rounds[-1]
    assert last.releases == ("shown", "improvement-2-successes", "improvement-2-failures")
    shown, won, lost = (open_release(name, folder / ".recoup").members() for name in last.releases)
    assert len(won) == sum(each.first_time + each.recovered for each in run.rounds)
    with Store.open(folder / ".recoup") as store:
        cards = [store.blob(kept.sha256) for kept in (last.critic, last.candidate)]
    headers = (json.loads(raw[8 : 8 + int.from_bytes(raw[:8], "little")]) for raw in cards)
    judge, policy = (json.loads(header["__metadata__"]["recoup"])["card"] for header in headers)
    assert (judge["successes"], judge["negatives"]) == (len(shown) + len(won), len(lost))
    assert policy["episodes"] == len(shown) + len(won)
    assert list(last.buffers.values()) == [len(shown), len(won), len(lost)]


def test_checks_are_charged_kept_and_never_learnt_from(finished):
    folder, run = finished
    first, last = run.rounds
    assert (first.checks, first.reason, last.standing) == (0, "not checked", "no_worse")
    assert last.checks >= 2 * len(last.after) + 8 and len(last.after) < 15
    assert (
        run.spent.resets
        == sum(r.first_time + r.recovered + r.failed for r in run.rounds) + last.checks
    )
    with Store.open(folder / ".recoup") as store:
        trials = store.records(Filter(dataset="improvement-checks"))
        (collected,) = {
            r.metadata["policy"]
            for r in store.records(Filter(dataset="improvement", exactly={"round": 2}))
        }
        steps = sum(
            r.steps + r.metadata.get("withdrawal_steps", 0)
            for r in store.records(Filter(dataset="improvement*"))
        )
        fresh = Filter(dataset="improvement-checks", exactly={"check": "fresh"})
        arms = compare(by="arm", where=fresh, store=store).arms
    assert len(trials) == last.checks and all(each.held_out for each in trials)
    assert (collected, steps) == (first.candidate.fingerprint, run.spent.steps)
    assert {arm.name: arm.successes.count for arm in arms} == {
        "in use": sum(last.before),
        "candidate": sum(last.after),
    }


def test_a_run_that_is_interrupted_at_every_stage_ends_with_the_same_policy(finished, here):
    stops = [(4, 15), ("Round 1: learning",), (15, 15), (2, 20)]  # The last is in the check.

    def interrupt(*doing):
        if stops and doing == stops[0]:
            raise KeyboardInterrupt(stops.pop(0))

    options = {"resets": BUDGET, "on_stage": interrupt, "progress": interrupt}
    for _ in range(len(stops)):
        with pytest.raises(KeyboardInterrupt):
            improve(SLOT, "first.safetensors", SETTINGS, **options)
    stages = []
    run, whole = (
        improve(SLOT, "first.safetensors", resets=BUDGET, on_stage=stages.append),
        finished[1],
    )
    assert stages == ["Round 2: checking"]
    assert (run.spent.resets, run.rounds[-1].after) == (whole.spent.resets, whole.rounds[-1].after)
    assert run.rounds[-1].candidate.fingerprint == whole.rounds[-1].candidate.fingerprint


def test_a_budget_of_steps_leaves_the_check_its_share_and_a_larger_one_goes_on(here):
    steps = 10 + CHECK * HURRIED.horizon  # The collection ends in its withdrawal.
    first = improve(HURRIED, "first.safetensors", TINY, steps=steps)
    assert (first.spent.resets, first.spent.steps, first.rounds[0].promoted) == (5, steps, True)
    assert improve(HURRIED, "first.safetensors", steps=steps).rounds == first.rounds
    tight = Contract(streams={"action": {"upper": 0.1}})
    improve(HURRIED, "first.safetensors", TINY, resets=1 + CHECK, contract=tight, name="slow")
    more = improve(HURRIED, "improvement/policy.safetensors", resets=7 + CHECK)
    assert (len(more.rounds), more.spent.resets) == (2, 7 + CHECK)
    with Store.open() as store:
        met = Counter(r.metadata["scene"] for r in store.records(Filter(dataset="*-checks")))
        slow = [store.episode(id) for id in store.ids(Filter(dataset="slow-checks"))]
    assert list(met.values()) == [2] * 6
    assert max(each.streams["action"].values.max() for each in slow) == pytest.approx(0.1)


def interrupt_the_checks(doing):
    if doing.endswith("checking"):
        raise KeyboardInterrupt


def test_an_interrupted_round_heeds_a_new_label_and_a_larger_budget(here):
    with pytest.raises(KeyboardInterrupt):
        improve(HURRIED, "first.safetensors", TINY, resets=1 + CHECK, on_stage=interrupt_the_checks)
    with Store.open() as store:
        knocked = Label(author="me", source="person", cause="scene_disturbance")
        store.add_labels([(store.ids(Filter(negative=True))[0], knocked)])
    (played,) = improve(HURRIED, "first.safetensors", resets=2 + CHECK).rounds
    assert (played.releases[-1], played.buffers["failures"]) == ("improvement-1-failures.2", 3)


def test_a_holdout_over_its_attempts_leaves_its_buffers_and_its_suite(here):
    settings = TINY.model_copy(update={"cases": 1, "scenes": 1})
    assert improve(HURRIED, "first.safetensors", settings, resets=9).rounds[0].suites
    with pytest.raises(KeyboardInterrupt):
        improve(HURRIED, "first.safetensors", resets=22, on_stage=interrupt_the_checks)
    declare_holdout(groups={"round": [1, 2]}, despite_releases=True)
    *_, emptied, refilled = improve(HURRIED, "first.safetensors", resets=27).rounds
    assert (emptied.buffers["failures"], emptied.suites) == (0, ())
    assert (refilled.buffers["failures"], refilled.suites[0].still_failing) == (2, 1)


def test_an_improved_policy_is_improved_again_and_never_on_scenes_that_judge_it(finished, tmp_path):
    folder, run = shutil.copytree(finished[0], tmp_path / "copy"), finished[1]
    numbers = [*scenes("train", 1), *scenes("validation", 1), *scenes("test", 1)]
    tried = [each.episode() for each in roll_out(SLOT, Straight(speed=0.1), numbers)]
    with Store.open(folder / ".recoup") as store:
        keep_episodes(store, tried, name="earlier")
        options = {"name": "more", "also": "earlier", "out": tmp_path, "store": store}
        more = improve(SLOT, folder / "improvement/policy.safetensors", TINY, resets=5, **options)
        (learnt,) = open_release("more-0-failures", store).members(None)
    assert learnt.metadata["scene"] == numbers[0]
    assert more.start.demonstrations == run.rounds[max(run.policies) - 1].releases[:2]


def ruined(resets, suites=(), **settings):
    """One round in which an able policy goes on learning from demonstrations that never aim."""
    harm = TINY.update.model_copy(update={"updates": 200, "learning_rate": 3e-2})
    changed = TINY.model_copy(update={"update": harm, "scenes": 1, **settings})
    options = {"resets": resets, "demonstrations": ["shown"], "suites": suites}
    run = improve(SLOT, able_policy(), changed, **options)
    kept = ChunkPolicy.load("improvement/policy.safetensors").fingerprint()
    assert kept == able_policy().fingerprint() and list(run.policies) == [0]
    return run.rounds[0]


def test_a_candidate_that_is_worse_on_validation_is_not_promoted(here):
    refused = ruined(41, validation=20, margin=0.08, error_rate=0.05)
    assert not refused.promoted and refused.standing != "no_worse" and 0 < refused.checks < 16


@pytest.mark.parametrize(("resets", "reason"), [(21 + 16, "failed"), (21, "could not finish")])
def test_a_candidate_that_brings_a_failure_back_is_not_promoted(here, resets, reason):
    hardest = max(hard_scenes(5), key=lambda scene: abs(SLOT.start(scene).observation[1]))
    with Store.open() as store:
        keep_episodes(store, (r.episode() for r in roll_out(SLOT, Straight(), [hardest])))
    freeze_suite("known")
    refused = ruined(resets, ["known"], margin=0.99, validation=8)
    assert refused.standing == "no_worse" and refused.reason == f"{reason} known@1"
    assert refused.spent.resets <= resets


def test_a_policy_that_cannot_be_trained_gets_a_value_model_that_others_can_use(here):
    settings = TINY.model_copy(
        update={"scenes": 12, "value": ValueSettings(chunk=4, updates=100), "strength": 0.3}
        | {"retry": RetrySettings(attempts=1), "validation": 12, "margin": 0.3}
    )
    run = improve(SLOT, Straight(), settings, resets=32, demonstrations="shown")
    assert run.rounds[0].promoted and run.path.name == "value.safetensors"
    plain, guided = (
        record_rollouts(SLOT, Straight(), value=value, episodes=30, split="test", keep=False)
        for value in (None, run.path)
    )
    assert guided.metadata["guidance_strength"] == 0.3
    assert guided.successes.count > plain.successes.count
    (idle,) = improve(HURRIED, Straight(), TINY, resets=5, name="idle", store="new").rounds
    assert (idle.checks, idle.reason) == (0, "not checked")


def test_the_command_shows_its_rounds_and_restores_deleted_models(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished[0], tmp_path / "copy"))
    shutil.rmtree("improvement")
    command = ("improve", SLOT.name, "--policy", "first.safetensors", "--resets", BUDGET)
    assert "promoted" in recoup(*command).out
    restored = ChunkPolicy.load("improvement/policy.safetensors")
    assert recoup(*command, "--json").json["policy"] == restored.fingerprint()
    changed = recoup(*command, "--set", "retry.attempts=3")
    assert changed.status == 2 and "other arguments: settings" in changed.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resets": None}, "needs a budget"),
        ({"steps": 0}, "needs a budget"),
        ({"resets": CHECK}, "has 4 rollouts left, and the next check needs 4"),
        ({"trainer": ["--steps=1"]}, "only for a LeRobot checkpoint"),
        ({"name": "../up"}, "cannot name"),
        ({"name": "shown"}, "A dataset or a suite is called"),
        ({"name": "Shown"}, "A dataset or a suite is called"),
        ({"also": ["show"]}, "no dataset 'show'"),
        ({"suites": ["absent"]}, "no suite"),
        ({"demonstrations": ["absent"]}, "no release"),
        ({"out": "first.safetensors"}, "Cannot write the model"),
        ({"out": "."}, "critic.safetensors would be overwritten"),
        ({"settings": ImproveSettings(critic={"ignore": "quat*"})}, "No state column matches"),
        ({"task": GymTask("other", Slot), "also": ["shown"]}, "no attempt at 'gym:other'"),
        (
            {"task": GymTask("other", Unrepeatable), "settings": SETTINGS},
            "does not begin the same way twice",
        ),
    ],
)
def test_bad_arguments_begin_nothing(here, options, message):
    critic().save("critic.safetensors")
    usual = {"task": SLOT, "policy": "first.safetensors", "settings": TINY, "resets": 99}
    with pytest.raises(RecoupError, match=message):
        improve(**usual | options)
    with Store.open() as store:
        assert not store.events("improvement.started")


def test_suites_and_releases_that_would_be_of_no_use_are_refused(here):
    (failed,) = roll_out(SLOT, Straight(), hard_scenes(1))
    with Store.open("other", create=True) as store:
        keep_episodes(store, [replace(failed.episode(), metadata={})], name="real")
        build_release("value", name="shown", store=store)
        freeze_suite("real", store=store)
    for message, options in {
        "No policy could pass": {"suites": "real"},
        "of another store": {},
        "nothing to imitate": {"demonstrations": "shown"},
    }.items():
        with pytest.raises(RecoupError, match=message):
            improve(SLOT, "first.safetensors", TINY, resets=9, store="other", **options)


def test_attempts_from_the_proxy_begin_nothing(here):
    def decided(episode):
        clock = Clock(ClockKind.DECISION)
        streams = {name: replace(each, clock=clock) for name, each in episode.streams.items()}
        return replace(episode, streams=streams)

    with Store.open("other", create=True) as store:
        keep_episodes(store, map(decided, demonstrations()[:3]), name="served")
        build_release("value", name="decisions", store=store)
        for option, name in ("also", "served"), ("demonstrations", "decisions"):
            with pytest.raises(RecoupError, match=f"'{name}' is from the proxy.*--{option}"):
                improve(SLOT, Straight(), TINY, resets=9, store=store, **{option: [name]})
        assert not store.events("improvement.started")


def test_a_policy_on_states_is_not_held_to_the_rate_that_its_task_states(here):
    faster = replace(SLOT, rate_hz=3 * SLOT.spaces.rate_hz)
    assert improve(faster, "first.safetensors", TINY, resets=CHECK + 1).rounds


def test_one_name_cannot_run_twice_at_once(here):
    def again(doing):
        improve(SLOT, "first.safetensors", resets=9)

    with pytest.raises(RecoupError, match="running already"):
        improve(SLOT, "first.safetensors", TINY, resets=9, on_stage=again)
