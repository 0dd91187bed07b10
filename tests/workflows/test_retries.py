import pytest
from support.cli import recoup
from support.reaching import SLOT, Straight, critic, demonstrations, policy, rollouts

from recoup import (
    Filter,
    ImproveSettings,
    RetrySettings,
    Store,
    build_release,
    keep_episodes,
    record_retries,
    verify,
)
from recoup.core.settings import settings_from

NAIVE = RetrySettings(attempts=2, adaptation=None, perturbation=None)
MODELS = (SLOT.name, "--policy", "policy.safetensors", "--critic", "critic.safetensors")


@pytest.fixture(autouse=True)
def _in_a_folder_with_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policy().save("policy.safetensors")
    critic().save("critic.safetensors")


def test_each_retry_is_a_linked_attempt_with_its_attributed_onset():
    ran = recoup(
        "retry", *MODELS, "--episodes", 6, "--set", "adaptation.learning_rate=2e-3", "--json"
    )
    assert ran.json["successes"]["count"] > ran.json["first_attempt"]["count"], ran.err
    scene = next(s for s in ran.json["scenes"] if s["succeeded"] and len(s["attempts"]) > 1)
    ids = [attempt["id"] for attempt in scene["attempts"]]
    with Store.open() as store:
        first, *_, last = chain = store.retry_chain(ids[-1])
        assert [record.retry_of for record in chain] == [None, *ids[:-1]]
        assert first.negative and first.assessment.recovered and "recovery" in last.routes
        (blame,) = [label for label in first.labels if label.source == "model"]
        assert blame.onset_s == scene["attempts"][0]["attributed_onset_s"] is not None
        assert critic().fingerprint() in blame.author and verify(store).ok


def test_the_terminal_shows_each_attempt_and_no_keep_makes_no_store(tmp_path):
    ran = recoup("retry", *MODELS[:3], "--no-adapt", "--attempts", 2, "--episodes", 4, "--no-keep")
    assert "Scenes so far" in ran.out and "environment" in ran.out, ran.err
    assert not (tmp_path / ".recoup").exists()


def test_a_predictor_s_alarm_ends_attempts_early():
    with Store.open("trained", create=True) as store:
        keep_episodes(store, (rollout.episode() for rollout in rollouts()[:70]))
        build_release("value", name="r", store=store)
    quick = ("--updates", 150, "--false-alarm", 0.5, "--set", "folds=2", "--store", "trained")
    assert recoup("train", "predictor", "r", *quick).status == 0
    ran = recoup(
        "retry", *MODELS, "--predictor", "predictor.safetensors", "--episodes", 6, "--json"
    )
    stopped = [a for s in ran.json["scenes"] for a in s["attempts"] if a["ended_by"] == "alarm"]
    assert stopped and {attempt["outcome"] for attempt in stopped} == {"incomplete"}


def test_an_interruption_keeps_the_scenes_that_had_finished():
    def interrupt(done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        record_retries(SLOT, Straight(), NAIVE, episodes=10, progress=interrupt)
    with Store.open() as store:
        assert store.count(Filter(retry=False)) == 3


@pytest.mark.parametrize("during", ["bulk.write_recording", "spool.ingest", "spool.Spool.release"])
def test_an_interruption_while_scenes_are_being_kept_loses_none(during, monkeypatch):
    def interrupt(*arguments, **options):
        patch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr("recoup.workflows.retries._SCENES_AT_ONCE", 2)
    (patch := pytest.MonkeyPatch()).setattr(f"recoup.collect.{during}", interrupt)
    with pytest.raises(KeyboardInterrupt):
        record_retries(SLOT, Straight(speed=0.1), NAIVE, episodes=10)
    with Store.open() as store:
        assert (store.count(), store.count(Filter(retry=True))) == (4, 2)


def test_set_turns_parts_off_and_takes_several_patterns():
    def settings(*pairs):
        return settings_from(ImproveSettings, list(pairs))

    assert settings("retry.recentre=none").retry.recentre == ()
    assert settings("retry.recentre=a, b*").retry.recentre == ("a", "b*")
    plain = RetrySettings(attempts=2, alarm=0, adaptation=None)
    assert settings("retry.adaptation=None").retry == plain
    assert ImproveSettings(retry={"attempts": 2, "adaptation": None}).retry == plain
    assert settings("retry.alarm=0.4").retry.alarm == 0.4
    assert settings("explore=none", "explore.hold=3").explore.share == 1


def test_a_critic_of_demonstrations_alone_says_what_it_lacks():
    with Store.open(create=True) as store:
        keep_episodes(store, demonstrations())
        build_release("value", name="shown", store=store)
    assert (
        "seen no failure" in recoup("train", "critic", "shown", "--updates", 2, "--overwrite").out
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--set", "adaptation.updats=3"), "updates"),
        (("--set", "attribution.by=luck"), "attribution.by"),
        (("--set", "attempts.x=1"), "attempts"),
        (("--attempts", 0), "attempts"),
        (("--seed", -1), "negative"),
        (("--strength", 0.1), "no value model"),
        (("--critic", "policy.safetensors"), "recoup train critic"),
    ],
)
def test_bad_options_are_refused_before_a_store_is_made(arguments, message, tmp_path):
    ran = recoup("retry", *MODELS, *arguments)
    assert ran.status == 2 and message in ran.err
    assert not (tmp_path / ".recoup").exists()
