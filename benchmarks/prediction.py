"""The failure predictor, with its default settings, through the store and a release.

`screwdriving` has 1,250 real runs on 25 workpieces. The release deals 10 workpieces to `test`; the
method was developed on the other 15. The targets are an AUROC of 0.90 from the first 0.45 s on the
recording's own clock, and false-alarm rates whose intervals hold the ones asked for.

`faults` has Meta-World attempts with a fault planted at a known step, as in onset.py, split by
layout. The predictor is trained with the true onsets marked and without, and its alarms and
proposed onsets are compared with the truth.

    python benchmarks/prediction.py [screwdriving|faults] [--seed N] [--store DIR] [--json]

`--seed` changes the training, never the split. A `--store` is kept, and filled only once.
"""

import argparse
import json
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onset

import recoup
from recoup.model.statistics import Rate
from recoup.report.prediction import print_predictions

SAMPLES = Path(os.environ.get("RECOUP_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))
CUTOFFS_S = (0.3, 0.4, 0.45, 0.5)
RATES = (0.01, 0.05, 0.1, 0.2)
TASK, TRIES = "pick-place-wall", 400


def train(store, key, seed):
    recipe = {"extends": "value", "split": {"by": key, "test": 0.3}}
    if not any(release.name == "benchmark" for release in recoup.list_releases(store)):
        recoup.build_release(recipe, name="benchmark", store=store)
    started = time.process_time()
    trained = recoup.train_predictor("benchmark", store=store, seed=seed, cutoffs_s=CUTOFFS_S)
    return trained, round(time.process_time() - started, 1)


def on_test(trained, store, **options):
    options |= {"release": "benchmark", "split": "test", "dry_run": True}
    return recoup.predict(trained.model, store=store, **options)


def screwdriving(store, seed, show):
    if not store.exists():
        recoup.ingest(store, SAMPLES / "tables" / "screwdriving.parquet", workers=1)
    trained, cpu_s = train(store, "workpiece", seed)
    found = on_test(trained, store, cutoffs_s=CUTOFFS_S)
    alarms = {rate: on_test(trained, store, false_alarm=rate).evaluation.alarms for rate in RATES}
    auroc = found.evaluation.cutoffs[CUTOFFS_S.index(0.45)].auroc.value
    intervals = {rate: each.false_alarms.interval for rate, each in alarms.items()}
    monitor, row = trained.model.monitor(), {"angle_deg": 0.0, "torque_nm": 0.0}
    started = time.process_time()
    for _ in range(1000):
        monitor.observe(row)
    step_ms = round(time.process_time() - started, 2)
    if show:
        print_predictions(found)
        for rate, each in alarms.items():
            print(f"Asked for {rate:.0%}: {each.false_alarms} false, {each.detected} detected")
        print(f"Training took {cpu_s} s of CPU, and a step of the monitor takes {step_ms} ms.")
    return {
        "passed": auroc >= 0.9 and all(low <= r <= high for r, (low, high) in intervals.items()),
        "auroc": auroc,
        "test": found.evaluation.as_json(),
        "cross_validated": trained.evaluation.as_json(),
        "alarms": [
            {"asked": rate, "false": a.false_alarms.as_json(), "detected": a.detected.as_json()}
            for rate, a in alarms.items()
        ],
        "training_cpu_s": cpu_s,
        "monitor_step_ms": step_ms,
    }


def planted():
    """Commands, states, outcome, and metadata with the true onset. Two in five have a fault."""
    import metaworld
    from metaworld.policies import ENV_POLICY_MAP

    name, rng = f"{TASK}-v3", np.random.default_rng(0)
    suite = metaworld.MT1(name, seed=0)
    env, expert = suite.train_classes[name](), ENV_POLICY_MAP[name]()
    friction = env.model.geom_friction.copy()
    for _ in range(TRIES):
        layout, fault = int(rng.integers(50)), rng.choice([*onset.FAULTS, *[None] * 6])
        env.model.geom_friction[:] = friction
        env.set_task(suite.train_tasks[layout])
        actions, states, succeeded, step = onset.attempt(env, expert, rng, fault)
        struck = step is not None and step < len(actions)
        if succeeded != struck:
            true_s = step / onset.RATE_HZ if struck else None
            yield recoup.episode_from_arrays(
                {"action": actions, "observation.state": states},
                rate_hz=onset.RATE_HZ,
                outcome="success" if succeeded else "failure",
                metadata={"layout": layout, "true_onset_s": true_s},
            )


def faults(folder, seed, show):
    results, episodes = {}, None
    for arm in ("unmarked", "marked"):
        if not (folder / arm).exists():
            episodes = episodes or list(planted())
            with recoup.Store.open(folder / arm, create=True) as store:
                recoup.keep_episodes(store, episodes, name="planted")
                if arm == "marked":
                    mark_training_onsets(store)
        with recoup.Store.open(folder / arm) as store:
            trained, _ = train(store, "layout", seed)
            results[arm] = against_truth(
                on_test(trained, store, proposals=True), true_onsets(store)
            )
        if show:
            print(arm, json.dumps(results[arm], indent=1))
    return results


def true_onsets(store):
    known = ((record.id, record.metadata.get("true_onset_s")) for record in store.records())
    return {id: onset_s for id, onset_s in known if onset_s is not None}


def mark_training_onsets(store):
    recipe = {"extends": "value", "split": {"by": "layout", "test": 0.3}}
    recoup.build_release(recipe, name="split", store=store)
    training = {member.id for member in recoup.open_release("split", store).members("train")}
    store.add_labels(
        (id, recoup.Label(author="benchmark", source="simulator", onset_s=onset_s))
        for id, onset_s in true_onsets(store).items()
        if id in training
    )


def against_truth(found, truth):
    failures = [each for each in found.episodes if each.id in truth]
    delays = [each.alarm_s - truth[each.id] for each in failures if each.alarm_s is not None]
    errors = [abs(e.proposal.onset_s - truth[e.id]) for e in failures if e.proposal]
    alarms, timer = found.evaluation.alarms, found.evaluation.timer
    return {
        "detected": alarms.detected.as_json(),
        "timer_detected": timer.detected.as_json(),
        "false_alarms": alarms.false_alarms.as_json(),
        "median_delay_s": round(float(np.median(delays)), 3),
        "proposed_within_0.5_s": Rate(sum(e <= 0.5 for e in errors), len(failures)).as_json(),
        "median_proposal_error_s": round(float(np.median(errors)), 3),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "data", nargs="?", default="screwdriving", choices=["screwdriving", "faults"]
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--store", type=Path)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    run = {"screwdriving": screwdriving, "faults": faults}[options.data]
    with tempfile.TemporaryDirectory() as scratch:
        results = run(options.store or Path(scratch) / "store", options.seed, not options.json)
    if options.json:
        print(json.dumps(results))
    sys.exit(not results.get("passed", True))


if __name__ == "__main__":
    main()
