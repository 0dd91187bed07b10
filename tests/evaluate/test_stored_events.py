"""Suites, proofs and improvements as a store of format 2 holds them, in `released-events.jsonl`."""

import json
from pathlib import Path

import pytest

from recoup import ImproveSettings, Store, list_proofs, list_suites
from recoup.core.statistics import Rate
from recoup.evaluate.proof.evidence import record
from recoup.evaluate.regression.result import runs_of, standards_of
from recoup.workflows.improvement.history import find_improvement

LINES = Path(__file__).with_name("released-events.jsonl").read_text().splitlines()
EVENTS = list(map(json.loads, LINES))
LATEST = {event["kind"]: event["payload"] for event in EVENTS}


@pytest.fixture
def store(tmp_path):
    with Store.open(tmp_path / "store", create=True) as opened:
        with opened.transaction() as transaction:
            for event in EVENTS:
                transaction.append(event["kind"], event["subject"], event["payload"])
        yield opened


def test_a_suite_opens_and_its_history_is_still_the_baseline(store):
    (suite,) = list_suites(store)
    assert (str(suite), [case.scene for case in suite.cases]) == ("k@2", [7, 8])
    standards, against = standards_of(runs_of(store, "k"))
    assert [standards[case.id].best for case in suite.cases] == [Rate(3, 3)] * 2
    assert against == "the history, up to expert"


def test_a_proof_opens_and_would_be_stored_as_it_was(store, tmp_path):
    (proof,) = list_proofs(store)
    assert proof.as_json()["headline"] == "Undecided on the slice operator=novice."
    assert proof.arm("with").rate("success") == Rate(0, 4)
    with Store.open(tmp_path / "other", create=True) as other:
        record(other, proof)
        assert other.document("proof.ran", "q").payload == LATEST["proof.ran"]


def test_an_improvement_opens_with_its_rounds_and_what_they_spent(store):
    run = find_improvement(store, "improvement")
    assert (run.spent.resets, run.policy) == (
        5,
        LATEST["improvement.round"]["candidate"]["fingerprint"],
    )
    assert run.start.model_dump(mode="json") == LATEST["improvement.started"]
    assert run.rounds[-1].model_dump(mode="json", exclude_unset=True) == LATEST["improvement.round"]
    assert not run.unchecked and ImproveSettings.of(run.start).check_every == 1
    assert ImproveSettings.of(run.start).retry.alarm == ImproveSettings().retry.alarm
