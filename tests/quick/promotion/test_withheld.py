"""A withheld value in the ledger: a change is noticed, and no change or clone escapes a refusal."""

import hashlib

import pytest

from laneproof.definitions.request import RunRequest
from laneproof.errors import DefinitionError
from laneproof.masking.masker import Masker
from laneproof.runner.run import resume, run
from support.played import codes, status

PLACES = {
    "variable": 'env = {{ KERNEL = "{}" }}',
    "credential": 'env = {{ HUB_TOKEN = "{}" }}',
    "header": 'command = ["serve", "--kernel", "Bearer {}"]',
    "JSON": """command = ["serve", "--kernel", '{{"a": "{}", "b": 1}}']""",
    "file": 'env_files = ["env.sh"]',
}
SEALED = [place for place in PLACES if place != "credential"]


@pytest.fixture
def lane(stage):
    def write(place, value, more=""):
        stage.workspace.write("lanes/env.sh", f"export KERNEL={value}\n")
        top = f'extends = "plain"\nengine = "vllm-server"\nmode = "graph"\n{more}\n'
        stage.workspace.write("lanes/fast.toml", top + PLACES[place].format(value))

    return write


@pytest.fixture
def elsewhere(monkeypatch):
    return lambda: monkeypatch.setenv("LANEPROOF_SEAL_KEY", "another machine's key " * 2)


@pytest.fixture
def as_the_first_release(monkeypatch):
    """Within it, values are stored as they are."""

    def promote(stage):
        with monkeypatch.context() as patch:
            patch.setattr(Masker, "_value", lambda _, value, __: value)
            patch.setattr("laneproof.definitions.lane.redacted", str)
            return stage.briefly()

    return promote


def refuse(stage, promote=None):
    stage.quirks["fast"] = {"slips_every": (1, 0)}
    assert (promote(stage) if promote else stage.briefly()).decision == "refused"
    stage.quirks["fast"] = {}


@pytest.mark.parametrize("place", PLACES)
def test_a_change_is_in_the_fingerprint_and_stops_a_resumed_run(stage, lane, place):
    def started(folder):
        request = RunRequest(lane="fast", tasks=["status"], plan={"repeat": 2})
        return run(request, stage.workspace.folder / folder, stage.context).runtime.fingerprint

    lane(place, "qzvkw")
    first, again = started("first"), started("again")
    lane(place, "jxplm")

    assert (first == again, first == started("other")) == (True, place == "credential")
    if place == "credential":
        assert resume(stage.workspace.folder / "first", None, stage.context).passed
    else:
        with pytest.raises(DefinitionError, match="its definitions have changed"):
            resume(stage.workspace.folder / "first", None, stage.context)


def test_resuming_under_another_key_asks_for_the_first(stage, lane, elsewhere):
    lane("variable", "qzvkw")
    folder = stage.workspace.folder / "run"
    run(RunRequest(lane="fast", tasks=["status"], plan={"repeat": 2}), folder, stage.context)
    elsewhere()
    with pytest.raises(DefinitionError, match="LANEPROOF_SEAL_KEY"):
        resume(folder, None, stage.context)


@pytest.mark.parametrize("place", PLACES)
def test_a_refusal_outlasts_a_rotation_and_another_machine(stage, lane, elsewhere, place):
    lane(place, "qzvkw")
    refuse(stage)
    lane(place, "jxplm")
    assert codes(stage.briefly().reasons) == ["refusal_stands"]
    elsewhere()
    lane(place, "qzvkw", 'public = ["KERNEL", "--kernel"]')
    assert codes(stage.briefly().reasons) == ["refusal_stands"]


@pytest.mark.parametrize("place", PLACES)
def test_so_does_one_that_was_stored_with_its_secret(stage, lane, as_the_first_release, place):
    lane(place, "qzvkw")
    refuse(stage, as_the_first_release)
    lane(place, "jxplm")
    assert codes(stage.briefly().reasons) == ["refusal_stands"]


def test_a_header_in_the_shell_escapes_no_refusal(stage, monkeypatch):
    refuse(stage)
    monkeypatch.setenv("RAY_JOB_HEADERS", '{"Authorization": "Bearer qzvkw"}')
    assert codes(stage.briefly().reasons) == ["refusal_stands"]


def test_a_setting_made_public_lifts_a_refusal_only_if_it_has_changed(stage, lane):
    lane("variable", "qzvkw")
    refuse(stage)
    lane("variable", "qzvkw", 'public = ["KERNEL"]')
    assert codes(stage.briefly().reasons) == ["refusal_stands"]
    lane("variable", "jxplm", 'public = ["KERNEL"]')
    assert stage.briefly().passed


@pytest.mark.parametrize("place", SEALED)
def test_verifying_sees_a_change_where_it_has_the_key(stage, lane, elsewhere, place):
    lane(place, "qzvkw")
    assert stage.briefly().passed
    assert (status(verifying=True).passed, status(verifying=True).notes) == (True, [])
    lane(place, "jxplm")
    assert codes(status(verifying=True).problems) == ["definition_changed"]
    elsewhere()
    found = status(verifying=True)
    assert (found.passed, codes(found.notes)) == (True, ["not_checked"])


@pytest.mark.parametrize("place", SEALED)
def test_a_promotion_stored_with_its_secret_verifies(stage, lane, as_the_first_release, place):
    lane(place, "qzvkw")
    assert as_the_first_release(stage).passed
    assert status(verifying=True).passed
    lane(place, "jxplm")
    assert not status(verifying=True).passed


def test_an_environment_file_has_no_plain_hash_yet_a_clone_sees_its_settings(
    stage, lane, elsewhere
):
    lane("file", "qzvkw")
    file = stage.workspace.write("lanes/env.sh", "export KERNEL=qzvkw\nexport FUSED=1\n")
    entry = stage.workspace.folder / stage.briefly().ledger_entry / "entry.json"
    assert hashlib.sha256(file.read_bytes()).hexdigest() not in entry.read_text()
    elsewhere()
    file.write_text("export KERNEL=qzvkw\nexport FUSED=0\n")
    assert codes(status(verifying=True).problems) == ["definition_changed"]


def test_the_promoted_lane_is_raced_with_its_withheld_values_or_not_at_all(stage, lane):
    lane("variable", "qzvkw")
    stage.briefly()
    stage.lane("newer", tok_s=300)
    race = {"speed": {"speedup": 1.05, "launches": 2, "requests": 2}}

    lane("variable", "jxplm")
    with pytest.raises(DefinitionError, match=r"cannot be timed.*environment\.KERNEL"):
        stage.briefly("newer", **race)

    lane("variable", "qzvkw", "options = { since = 1 }")
    found = stage.briefly("newer", **race)
    assert ("fast" in stage.launches[-6:], "rival_changed" in codes(found.notes)) == (True, False)
