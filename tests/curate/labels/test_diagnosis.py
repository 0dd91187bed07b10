import numpy as np
import pytest
from support.cli import recoup
from support.store import fill_store

from recoup import diagnose
from recoup.curate.diagnosis.advice import advise
from recoup.curate.diagnosis.tally import Case, Kind
from recoup.model.errors import UsageError


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    attempts = [
        {"outcome": "success"},
        {"outcome": "success_with_correction"},
        {"outcome": "failure", "mode": "drop", "cause": "grasp"},
        {"outcome": "partial"},
        {"outcome": "failure", "mode": "drop", "broken": True},
        {"outcome": "failure", "cause": "scene_disturbance"},
        {"outcome": "safety_stop"},
        {"outcome": "failure", "mode": "operator_abort"},
        {},
    ]
    for n, attempt in enumerate(attempts):
        attempt["metadata"] = {"shift": "ab"[n % 2], "recorded_at": f"2026-03-0{1 + n // 5}T09:00"}
    with fill_store(tmp_path_factory.mktemp("diagnosis"), attempts) as store:
        yield store


def test_artifacts_and_disturbances_are_counted_apart_from_negatives(store):
    found = recoup("diagnose", "--store", store.path, "--json").json
    counts = {kind: (r["count"], r["total"]) for kind, r in found["overall"]["kinds"].items()}
    assert counts == {
        "autonomous_success": (1, 4),
        "assisted_success": (1, 4),
        "negative": (2, 4),
        **dict.fromkeys(("rig_artifact", "disturbance", "safety_stop", "abort", "unknown"), (1, 9)),
        "duplicate": (0, 9),
    }
    drop = found["overall"]["modes"]["drop"]
    assert (drop["count"], drop["low"], drop["high"]) == (1, 0.0456, 0.6994)
    assert list(found["by"]) == ["shift", "day"]


def test_the_terminal_shows_denominators_and_intervals(store):
    shown = " ".join(recoup("diagnose", "--store", store.path, "--by", "time").out.split())
    assert "2026-03-01 2 of 4 (50%, 15–85%)" in shown and "2026-03-02 no trials" in shown


def test_an_unknown_key_gets_a_suggestion(store):
    with pytest.raises(UsageError, match="Did you mean 'shift'"):
        diagnose(store.iter_records(), by=["shfit"])


def trial(failed, **metadata):
    kind, mode = (Kind.NEGATIVE, "drop") if failed else (Kind.AUTONOMOUS, None)
    return Case(kind, "task", "data", "", "", metadata, mode, "unknown", False, False, False, ())


def test_the_hard_condition_is_named_and_its_operator_is_not_blamed():
    random = np.random.default_rng(0)
    cases = []
    for light in ("dim", "bright", "bright") * 100:
        operator = "ben" if random.random() < (0.8 if light == "dim" else 0.2) else "ana"
        failed = random.random() < (0.6 if light == "dim" else 0.1)
        cases.append(trial(failed, light=light, operator=operator))
    placed = [advice for advice in advise(cases, ["operator", "light"]) if advice.value]
    assert [(a.kind, a.value, a.mode) for a in placed] == [("collect", "dim", "drop")]
    assert "also covers operator = ben" in placed[0].reason


def test_chance_alone_seldom_names_a_group():
    random, keys = np.random.default_rng(1), list("abcd")

    def alarmed():
        draws = zip(random.random(100) < 0.3, random.integers(4, size=(100, 4)), strict=True)
        cases = [trial(f, **dict(zip(keys, map(str, row), strict=True))) for f, row in draws]
        return any(advice.value for advice in advise(cases, keys))

    assert sum(alarmed() for _ in range(100)) <= 8
