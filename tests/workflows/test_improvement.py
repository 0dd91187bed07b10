import json
import shutil

import numpy as np
import pytest
from support.cli import recoup
from support.reaching import (
    CRITIC,
    POLICY,
    SLOT,
    Straight,
    able_policy,
    demonstrations,
    hard_scenes,
)

from recoup import (
    ChunkPolicy,
    Filter,
    ImproveSettings,
    RecoupError,
    Store,
    build_release,
    freeze_suite,
    improve,
    keep_episodes,
    open_release,
    roll_out,
    scenes,
    train_policy,
    verify,
)

SETTINGS = ImproveSettings(
    scenes=15,
    explore={"size": 0.3, "share": 1},
    lean=0.3,
    retry={"attempts": 2, "adaptation": {"learning_rate": 2e-3, "updates": 5}},
    critic=CRITIC.model_copy(update={"updates": 100}),
    update={"updates": 250, "batch": 64, "learning_rate": 1e-2},
    validation=12,
    cases=3,
)
TINY = SETTINGS.model_copy(
    update={"lean": 0, "retry": SETTINGS.retry.model_copy(update={"adaptation": None})}
    | {"update": SETTINGS.update.model_copy(update={"sharpness": 0, "updates": 1}), "validation": 2}
)


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    """A store with demonstrations, and a policy that learnt from them."""
    folder = tmp_path_factory.mktemp("begun")
    with Store.open(folder / ".recoup", create=True) as store:
        keep_episodes(store, demonstrations(), name="shown")
        build_release("value", name="shown", store=store)
        train_policy("shown", POLICY, store=store).save(folder / "first.safetensors")
    return folder


@pytest.fixture(scope="module")
def finished(begun, tmp_path_factory):
    folder = shutil.copytree(begun, tmp_path_factory.mktemp("finished") / "run")
    options = {"resets": 30, "store": folder / ".recoup", "out": folder / "improvement"}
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
    *_, before, last = run.policies.values()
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
    critic, policy = (json.loads(header["__metadata__"]["recoup"])["card"] for header in headers)
    assert (critic["successes"], critic["negatives"]) == (len(shown) + len(won), len(lost))
    assert policy["episodes"] == len(shown) + len(won)


def test_a_run_that_is_interrupted_at_every_stage_ends_with_the_same_policy(finished, here):
    stops = ["Round 1: scene 4 of 15", "Round 1: checking", "Round 2: scene 15 of 15"]

    def interrupt(doing):
        if stops and doing == stops[0]:
            raise KeyboardInterrupt(stops.pop(0))

    for _ in range(len(stops)):
        with pytest.raises(KeyboardInterrupt):
            improve(SLOT, "first.safetensors", SETTINGS, resets=30, progress=interrupt)
    run, whole = improve(SLOT, "first.safetensors", resets=30), finished[1]
    assert (run.spent, run.rounds[-1].after) == (whole.spent, whole.rounds[-1].after)
    assert run.rounds[-1].candidate.fingerprint == whole.rounds[-1].candidate.fingerprint


def test_a_budget_of_steps_is_never_exceeded_and_a_larger_one_goes_on(here):
    first = improve(SLOT, "first.safetensors", TINY, steps=150)
    with Store.open() as store:
        attempts = store.records(Filter(dataset=("improvement",)))
    assert sum(each.steps for each in attempts) < first.spent.steps <= 150
    assert improve(SLOT, "first.safetensors", steps=150).rounds == first.rounds
    more = improve(SLOT, "improvement/policy.safetensors", resets=first.spent.resets + 2)
    assert (len(more.rounds), more.spent.resets) == (2, first.spent.resets + 2)


def ruined(suites=(), **settings):
    """One round in which an able policy goes on learning from demonstrations that never aim."""
    harm = TINY.update.model_copy(update={"updates": 200, "learning_rate": 3e-2})
    changed = TINY.model_copy(update={"update": harm, **settings})
    run = improve(SLOT, able_policy(), changed, resets=1, demonstrations=["shown"], suites=suites)
    kept = ChunkPolicy.load("improvement/policy.safetensors").fingerprint()
    assert kept == able_policy().fingerprint() and list(run.policies) == [0]
    return run.rounds[0]


def test_a_candidate_that_is_worse_on_validation_is_not_promoted(here):
    assert ruined(validation=20).reason == "worse on validation"


def test_a_candidate_that_brings_a_failure_back_is_not_promoted(here):
    with Store.open() as store:
        keep_episodes(store, (r.episode() for r in roll_out(SLOT, Straight(), hard_scenes(4))))
    freeze_suite("known")
    slots = [SLOT.start(scenes("validation", 1, seed=seed)[0]).observation[1] for seed in range(50)]
    refused = ruined(["known"], validation=1, seed=int(np.abs(slots).argmin()))
    assert refused.after == (True,) and refused.suites[0].came_back
    assert refused.reason == "failed known@1"


def test_the_command_shows_its_rounds_and_restores_deleted_models(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished[0], tmp_path / "copy"))
    shutil.rmtree("improvement")
    command = ("improve", SLOT.name, "--policy", "first.safetensors", "--resets", 30)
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
        ({"name": "../up"}, "cannot name"),
        ({"name": "shown"}, "A dataset or a suite is called"),
        ({"also": ["show"]}, "no dataset 'show'"),
        ({"suites": ["absent"]}, "no suite"),
        ({"demonstrations": ["absent"]}, "no release"),
        ({"out": "first.safetensors"}, "Cannot write models"),
    ],
)
def test_bad_arguments_begin_nothing(here, options, message):
    with Store.open() as store:
        position = store.position
        with pytest.raises(RecoupError, match=message):
            improve(SLOT, "first.safetensors", TINY, **{"resets": 1, "store": store} | options)
        assert store.position == position


def test_one_name_cannot_run_twice_at_once(here):
    def again(doing):
        improve(SLOT, "first.safetensors", resets=1)

    with pytest.raises(RecoupError, match="running already"):
        improve(SLOT, "first.safetensors", TINY, resets=1, progress=again)
