"""`recoup prove` from a store to the ledger, with users' commands and with recoup's own policy."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli
from support.base import with_values
from support.store import fill_store

import recoup
from recoup.evaluate.proof.arms import freeze_arms
from recoup.evaluate.proof.question import Question
from recoup.model.errors import RecoupError
from recoup.web.results import latest_results

CONTRACT = recoup.Contract(name="cube", version="7")
JERKS = {0: 0.9, 1: 0.9, 2: 0.3}
TRAIN = """
import json, os, sys
data, seed, model, *others = sys.argv[1:]
with open("calls.txt", "a") as calls:
    print(json.dumps(others), file=calls)
if os.path.exists("full") and seed == "1":
    sys.exit("CUDA out of memory")
episodes = json.load(open(data + "/recoup-manifest.json"))["episodes"]
open(model + "/bad", "w").write(str(sum(int(e["episode"]) < 3 for e in episodes)))
"""
EVALUATE = """
import sys
model, scenes, results = sys.argv[1:]
bad = int(open(model + "/bad").read())
rows = [f"{n},{int(not bad or int(n) % 10 < 2)},0" for n in open(scenes).read().split()]
open(results, "w").write("\\n".join(["scene,success,collision", *rows[::-1]]))
"""
PYTHON = f"{shlex.quote(sys.executable)} -SE"
COMMANDS = (
    *("--train", PYTHON + " train.py {data} {seed} {model}"),
    *("--evaluate", PYTHON + " evaluate.py {model} {scenes} {results}"),
)
OWN = (*COMMANDS, "--seeds", 2, "--episodes", 20)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Nine successes. Kim recorded the first three, which jerk."""

    def jerk(index, episode):
        values = episode.streams["action"].values.copy()
        values[30, 0] += JERKS.get(index, 0) * (values[:, 0].max() - values[:, 0].min())
        return with_values(episode, "action", values)

    attempts = [
        {"outcome": "success", "metadata": {"operator": "kim" if n in JERKS else "lee", "tilt": n}}
        for n in range(9)
    ]
    folder = tmp_path_factory.mktemp("proof")
    fill_store(folder, attempts, edit=jerk, contract=CONTRACT).close()
    return folder / "store"


@pytest.fixture
def store(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECOUP_STORE", str(shutil.copytree(original, tmp_path / "store")))
    Path("train.py").write_text(TRAIN)
    Path("evaluate.py").write_text(EVALUATE)
    with recoup.Store.open() as opened:
        yield opened


def calls():
    return Path("calls.txt").read_text().splitlines()


def episodes(store, releases):
    return {
        arm: [
            sorted(int(m.episode) for m in recoup.open_release(info.name, store).members())
            for info in by_seed.values()
        ]
        for arm, by_seed in releases.items()
    }


def test_a_gate_is_proved_after_a_failure_then_confirmed_once_and_the_record_travels(store):
    Path("full").touch()
    failed = cli.recoup("prove", "--gate", "motion.jerk", *OWN)
    assert failed.status == 2 and "exited with 1" in failed.err and "out of memory" in failed.err
    assert recoup.list_proofs(store) == [] and len(calls()) == 4
    Path("full").unlink()

    ran = cli.recoup("prove", "--gate", "motion.jerk", *OWN, "--json", "--expect", "keep")
    proof = ran.json
    assert (ran.status, proof["answer"], len(calls())) == (0, "keep", 7)
    assert proof["contracts"] == [{"name": "cube", "version": "7", "digest": CONTRACT.digest()}]
    arms = {arm["name"]: arm for arm in proof["arms"]}
    assert {name: a["attempts"] for name, a in arms.items()} == {
        "without": 9,
        "with": 6,
        "random": 6,
    }
    rates = arms["without"]["rates"]
    assert (rates["success"]["count"], rates["collision"]["total"]) == (8, 40)
    assert rates["recovery"] is rates["intervention"] is None
    assert not recoup.verify_release(arms["random"]["runs"][1]["release"], store=store).problems

    again = cli.recoup("prove", "--gate", "motion.jerk", *OWN, "--expect", "drop")
    assert again.status == 1 and "Not measured: recovery, intervention." in again.out
    assert len(recoup.list_proofs(store)) == 1

    name = proof["name"]
    assert "Give it again with --train" in cli.recoup("prove", "confirm", name).err
    other = cli.recoup("prove", "confirm", name, *COMMANDS[:3], COMMANDS[3] + " x")
    assert "differs in its command" in other.err
    final = cli.recoup("prove", "confirm", name, *COMMANDS, "--episodes", 20, "--json").json
    assert (final["upheld"], final["confirms"], len(calls())) == (True, proof["id"], 7)
    assert set(final["arms"][0]["runs"][0]["scenes"]) == set(map(str, recoup.scenes("test", 20)))
    assert cli.recoup("prove", "confirm", name, "--scene-seed", 1, "--json").json == final
    assert "Upheld on test scenes: Keep the gate" in cli.recoup("prove", "show", name).out
    assert cli.recoup("prove", "ls").out.count("cube, version 7") == 2

    shown = latest_results(store)[-1]
    assert (shown.name, shown.passed, shown.rows[0].difference[0]) == (name, True, 0.8)
    assert not recoup.verify(store).problems
    assert any("proofs" in warning for warning in recoup.pack(store, "part").warnings)
    recoup.pack(store, "all", whole=True)
    recoup.merge("moved", "all")
    assert recoup.list_proofs("moved") == recoup.list_proofs(store)


def test_arguments_stay_text_and_a_changed_script_trains_afresh(store):
    odd = ["a b; touch pwned", "$HOME", "${x}", '{"k": 1}']
    train = [sys.executable, "-SE", "train.py", "{data}", "{seed}", "{model}", *odd, "{{seed}}"]
    method = recoup.ProofMethod(train=train, evaluate=COMMANDS[3], work="a {seed} b")
    question = {"slice": {"metadata": {"operator": "kim"}}}
    options = {"recipe": {"select": {"outcome": "success"}}, "seeds": [0, 1], "scenes": 20}
    proof = recoup.prove(question, method, **options)
    assert (proof.answer, proof.name) == ("drop", "slice-operator-kim")
    assert json.loads(calls()[0]) == [*odd, "{seed}"] and not Path("pwned").exists()
    Path("train.py").write_text(TRAIN + "sys.exit(3)")
    with pytest.raises(RecoupError, match="exited with 3"):
        recoup.prove(question, method, **options)


def test_each_threshold_has_its_own_data_and_the_store_is_not_regated(store):
    before = store.records()
    question = Question(threshold="motion.jerk.min_spike", values=[0.04, 0.05, 0.5, 5])
    frozen = freeze_arms(store, question, "imitation", [0, 1], workers=1)
    held = episodes(store, frozen.releases)
    assert held["without"][0] == list(range(9))
    assert (held["with 0.04"][0], held["with 0.5"][1]) == ([*range(3, 9)], [*range(2, 9)])
    assert [len(own) for own in held["random 0.5"]] == [7, 7]
    assert held["random 0.04"][0] != held["random 0.04"][1]
    assert len(held) == 5 and "same data" in frozen.notes[0] and "removes none" in frozen.notes[1]
    assert [r.findings for r in store.records()] == [r.findings for r in before]


def test_arms_keep_out_the_holdout_and_other_splits_and_can_be_had_as_they_stood(store):
    recoup.declare_holdout(episodes=[8], store=store)
    recipe = {"extends": "imitation", "split": {"assign": {"validation": {"episode": [7]}}}}
    question = Question(threshold="measures.tilt.min", values=[5])
    frozen = freeze_arms(store, question, recipe, [0])
    held = episodes(store, frozen.releases)
    assert (held["without"], held["with 5"]) == ([[3, 4, 5, 6]], [[5, 6]])
    store.set_metadata([store.get(3).id], {"tilt": 9})
    past = freeze_arms(store, question, recipe, [0], position=frozen.position)
    assert past.releases == frozen.releases


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--gate", "motion.jerk", "--split", "test"], "never used for choosing"),
        (["--gate", "motion.jerks"], "Did you mean 'motion.jerk'?"),
        (["--gate", "motion.stall"], "the gate motion.stall removes none"),
        (["--gate", "all", "--slice", "operator=kim"], "one of a slice, a gate or a threshold"),
        (["--gate", "all", "--seeds", 1], "2 or more seeds"),
        (["--gate", "all", "--task", "pick-place"], "either in the simulator or by a command"),
        (["--slice", "operatr=kim"], "Did you mean 'operator'?"),
        (["--slice", "operator=lee"], "removes all"),
        (["--threshold", "motion.jerk=1"], "motion.jerk.min_spike"),
        (["--threshold", "motion.chatter.min_swings=1.5"], "min_swings"),
        (["--threshold", "time.gap.fail_s=fast"], "fast"),
        (["--gate", "all", "--train", "sh t {data} {seed} {modle}"], "Did you mean 'model'?"),
        (["--gate", "all", "--train", "sh t {data} {model}"], "does not use {seed}"),
        (["--gate", "all", "--train", "sh t {data} {seed} {model} > log"], "No shell"),
        (["--gate", "all", "--train", "no-such {data} {seed} {model}"], "cannot be found"),
    ],
)
def test_bad_questions_are_refused_before_anything_is_frozen(store, arguments, said):
    ran = cli.recoup("prove", *OWN, *arguments)
    assert ran.status == 2 and said in ran.err
    assert recoup.list_releases(store) == []


def test_an_evaluator_must_report_the_scenes_asked_for_which_nothing_was_trained_on(store):
    Path("evaluate.py").write_text(EVALUATE.replace("[::-1]", "[1:]"))
    assert "wrote 19 rows" in cli.recoup("prove", "--gate", "all", *OWN).err
    store.set_metadata([store.get(4).id], {"scene": recoup.scenes("validation", 1)[0]})
    store.set_metadata([store.get(5).id], {"operator": "max"})
    assert "is not held out" in cli.recoup("prove", "--slice", "operator=max", *OWN).err


def test_commands_and_sheets_need_neither_torch_nor_a_simulator(store):
    Path("trials.csv").write_text("arm,success\nwith,1\nwithout,0\n")
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "mujoco", "gymnasium", "metaworld"]))
from support.cli import recoup
for arguments in [{OWN!r}, ["trials", "trials.csv"]]:
    ran = recoup("prove", *arguments, "--gate", "all")
    assert ran.status == 0, ran.err
"""
    tests = str(Path(__file__).parents[1])
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path += [{tests!r}]\n{program}"], check=True
    )
    assert len(recoup.list_proofs(store)) == 2
