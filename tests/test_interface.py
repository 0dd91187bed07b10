"""What holds for every public name: one way to name a store, to show a result and to make JSON."""

import inspect
import json
import re
import shutil
import typing
from collections import defaultdict
from pathlib import Path

import pytest
from support import learning, prediction
from support.campaigns import plan
from support.robots import Towards, puck_task
from support.store import fill_store

import recoup
from recoup.core.result import Result, Results
from recoup.store.store import StoreLike

MARKUP = "<script>alert(1)</script>"
DEFINITION = re.compile(r"(?:^class (?=[A-Z])|def (?=as_json\())(\w+)", re.MULTILINE)
QUESTION = {"gate": "motion.jerk"}
PUBLIC = {name: getattr(recoup, name) for name in recoup.__all__}
FUNCTIONS = {name: each for name, each in PUBLIC.items() if inspect.isfunction(each)}

NO_RESULTS = {
    "a model": "add_courses load_policy steered train_critic train_policy train_value",
    "recordings": "episode_from_arrays load_experience open_datasets open_release roll_out",
    "text, ids or numbers": "best_strength draft_campaign draft_contract export_table "
    "group_members keep_episodes scenes",
    "nothing to show": "serve write_report",
}
"""The functions that give something other than a result, by what they give."""

# Each of these does its work on a store's path. `out` is a new path, and the store has four
# attempts, the releases `r1` and `r2`, and a sheet and a bundle beside it.
WORKING = {
    "agreement": lambda at, out: recoup.agreement(at),
    "diagnose": lambda at, out: recoup.diagnose(at, "site"),
    "build_release": lambda at, out: recoup.build_release("imitation", name="r3", store=at),
    "clean": lambda at, out: recoup.clean(at.parent / "base", out, store=at, workers=1),
    "compare": lambda at, out: recoup.compare(by="policy", store=at),
    "declare_holdout": lambda at, out: recoup.declare_holdout(
        episodes=[1], reason=MARKUP, store=at
    ),
    "diff_releases": lambda at, out: recoup.diff_releases("r1", "r2", at),
    "export_release": lambda at, out: recoup.export_release("r1", out, store=at),
    "export_table": lambda at, out: recoup.export_table(at, "episodes", out.with_suffix(".csv")),
    "extract": lambda at, out: recoup.extract(at, out, "0-1"),
    "import_labels": lambda at, out: recoup.import_labels(at, at.parent / "labels.csv"),
    "ingest": lambda at, out: recoup.ingest(at, at.parent / "base", workers=1),
    "keep_episodes": lambda at, out: recoup.keep_episodes(at, learning.demonstrations()[:1]),
    "label_attempts": lambda at, out: recoup.label_attempts(at, [3], note=MARKUP),
    "link_checkpoint": lambda at, out: recoup.link_checkpoint("r1", _weights(out), at),
    "list_checkpoints": lambda at, out: recoup.list_checkpoints(at),
    "list_additions": lambda at, out: recoup.list_additions(at),
    "list_proofs": lambda at, out: recoup.list_proofs(at),
    "list_releases": lambda at, out: recoup.list_releases(at),
    "list_suites": lambda at, out: recoup.list_suites(at),
    "load_experience": lambda at, out: recoup.load_experience("r1", store=at),
    "merge": lambda at, out: recoup.merge(at, at.parent / "bundle"),
    "open_release": lambda at, out: recoup.open_release("r1", at),
    "pack": lambda at, out: recoup.pack(at, out),
    "plan_campaign": lambda at, out: recoup.plan_campaign(plan(), store=at),
    "plan_release": lambda at, out: recoup.plan_release("imitation", store=at),
    "prove_from_trials": lambda at, out: recoup.prove_from_trials(_trials(at), QUESTION, store=at),
    "reclaim": lambda at, out: recoup.reclaim(at),
    "regate": lambda at, out: recoup.regate(at, "0-1", workers=1),
    "retain": lambda at, out: recoup.retain(at, 1, "keep"),
    "retention": lambda at, out: recoup.retention(at),
    "review_queue": lambda at, out: recoup.review_queue(at),
    "suggest_onsets": lambda at, out: recoup.suggest_onsets(at),
    "verify": lambda at, out: recoup.verify(at),
    "verify_release": lambda at, out: recoup.verify_release("r1", at),
    "withdraw": lambda at, out: recoup.withdraw(at, "r2"),
    "record_rollouts": lambda at, out: recoup.record_rollouts(
        learning.GATE, learning.Veering(), episodes=1, store=at
    ),
    "record_retries": lambda at, out: recoup.record_retries(
        learning.GATE,
        learning.Veering(),
        recoup.RetrySettings(adaptation=None, perturbation=None),
        episodes=1,
        store=at,
    ),
}

# These need a trained model, a download or a long run for their work. Given a path without a
# store, each must get as far as saying so.
OPENING = {
    "add_courses": lambda at: recoup.add_courses(_value_with_course(), "r1", store=at),
    "blind_comparison": lambda at: recoup.blind_comparison(store=at),
    "confirm_proof": lambda at: recoup.confirm_proof("proof", store=at),
    "find_similar": lambda at: recoup.find_similar(at, 0),
    "freeze_suite": lambda at: recoup.freeze_suite("suite", store=at),
    "group_failures": lambda at: recoup.group_failures(at),
    "group_members": lambda at: recoup.group_members(at, "1"),
    "improve": lambda at: recoup.improve(
        learning.GATE, _policy(), resets=50, demonstrations=["r1"], store=at
    ),
    "judge_outcomes": lambda at: recoup.judge_outcomes(at),
    "plan_suite": lambda at: recoup.plan_suite("suite", "campaign", store=at),
    "predict": lambda at: recoup.predict(_predictor(at.with_name("other")), store=at),
    "prepare_trials": lambda at: recoup.prepare_trials(QUESTION, at.with_name("a.csv"), store=at),
    "prove": lambda at: recoup.prove(QUESTION, recoup.ProofMethod(learning.GATE), store=at),
    "run_live_suite": lambda at: recoup.run_live_suite(
        "suite", Towards(), task=puck_task()[0], store=at
    ),
    "run_suite": lambda at: recoup.run_suite("suite", learning.Veering(), store=at),
    "strength_from_trials": lambda at: recoup.strength_from_trials("a", None, store=at),
    "suite_results": lambda at: recoup.suite_results("campaign", store=at),
    "train_critic": lambda at: recoup.train_critic("r1", store=at),
    "train_policy": lambda at: recoup.train_policy("r1", store=at),
    "train_predictor": lambda at: recoup.train_predictor("r1", store=at),
    "train_value": lambda at: recoup.train_value("r1", store=at),
    "undo_action": lambda at: recoup.undo_action(at, "action"),
}


def _policy():
    settings = learning.SMALL.model_copy(update={"updates": 1})
    return recoup.train_policy(learning.demonstrations(), settings)


def _value_with_course():
    settings = learning.QUICK.model_copy(update={"updates": 1, "phases": 8})
    return recoup.train_value([*learning.demonstrations(), *learning.episodes(count=12)], settings)


def _predictor(folder):
    prediction.released(folder, prediction.attempts(30))
    return recoup.train_predictor("carries", store=folder, folds=2, updates=1).model


def _weights(beside):
    (file := beside.with_suffix(".safetensors")).write_bytes(b"weights")
    return file


def _trials(beside):
    (sheet := beside.with_name("trials.csv")).write_text(
        "arm,outcome\nwith,success\nwithout,failure\n"
    )
    return sheet


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    attempts = [
        {"outcome": outcome, "metadata": {"policy": f"{MARKUP}{n % 2}", "site": MARKUP}}
        for n, outcome in enumerate(["success", "failure", "success", "failure"])
    ]
    with fill_store(folder, attempts, task=MARKUP) as store:
        recoup.build_release("imitation", name="r1", store=store)
        recoup.build_release({"select": {"episode": [0]}}, name="r2", store=store)
        recoup.pack(store, folder / "bundle")
    (folder / "labels.csv").write_text(f"episode,note\n0,{MARKUP}\n")
    return folder


def taking_a_store():
    """Each public function, constructor and method that has a parameter `store`."""
    found = dict(FUNCTIONS)
    for name, kind in PUBLIC.items():
        for member, method in inspect.getmembers(kind, callable) if inspect.isclass(kind) else ():
            by_hand = member == "__init__" and not hasattr(kind, "open")
            if (by_hand or not member.startswith("_")) and hasattr(method, "__code__"):
                found[f"{name}.{member}"] = method
    signatures = {name: inspect.signature(each).parameters for name, each in found.items()}
    return {name: taken["store"] for name, taken in signatures.items() if "store" in taken}


def test_a_store_is_named_in_one_way():
    parameters = taking_a_store()
    kinds = {name: {*typing.get_args(store.annotation)} for name, store in parameters.items()}
    assert [name for name in kinds if not kinds[name] >= {*typing.get_args(StoreLike)}] == []
    assert (parameters.keys() & FUNCTIONS) ^ {*WORKING, *OPENING, "serve"} == set()


@pytest.mark.parametrize("name", WORKING)
def test_a_path_will_do_and_the_result_shows_itself(name, lab, tmp_path):
    shutil.copytree(lab, tmp_path / "lab")
    result = WORKING[name](tmp_path / "lab" / "store", tmp_path / "out")
    assert len(repr(result)) < 600
    for each in result if isinstance(result, Results) else [result] * isinstance(result, Result):
        json.dumps(each.as_json(), allow_nan=False)
    if isinstance(result, Result | Results) and result != []:
        assert "<table>" in result._repr_html_() and MARKUP not in result._repr_html_()


def test_a_notebook_shows_users_text_as_text(lab):
    with recoup.Store.open(lab / "store") as store:
        for shown in (store.get(0), store.details(0), store.records()):
            assert "&lt;script&gt;" in shown._repr_html_() and MARKUP not in shown._repr_html_()
        assert len(repr(store.summaries())) < 600


@pytest.mark.parametrize("name", OPENING)
def test_a_path_is_opened(name, tmp_path):
    with pytest.raises(recoup.RecoupError, match=r"no store at .*nowhere"):
        OPENING[name](tmp_path / "nowhere")


def test_a_path_is_served(tmp_path):
    with recoup.serve(tmp_path / "store", port=0):
        assert recoup.verify(tmp_path / "store").ok


def test_functions_give_results():
    def is_result(kind):
        origin = typing.get_origin(kind) or kind
        return inspect.isclass(origin) and issubclass(origin, Result | Results)

    given = {name: inspect.signature(each).return_annotation for name, each in FUNCTIONS.items()}
    others = {name for name, kind in given.items() if not is_result(kind)}
    assert others == {name for names in NO_RESULTS.values() for name in names.split()}


@pytest.fixture(scope="module")
def defined():
    """The files that define each public class, and each function called `as_json`, by name."""
    root, places = Path(recoup.__file__).parent, defaultdict(list)
    for file in sorted(root.rglob("*.py")):
        for name in DEFINITION.findall(file.read_text(encoding="utf-8")):
            places[name].append(file.relative_to(root).as_posix())
    return places


def test_there_is_one_way_to_json(defined):
    assert defined["as_json"] == ["core/result.py"]


def test_no_two_classes_have_one_name(defined):
    twice = {name: files for name, files in defined.items() if files[1:] and name != "as_json"}
    assert twice == {}
