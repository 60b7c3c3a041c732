"""What a release has stored opens whole in every later one.

Each folder of `tests/formats` was written by that release, and is never edited or made again. The
run and the ledger come from a real engine; the rest from a scripted one.
"""

import json
import shutil

import pytest

from laneproof import LaneproofError
from laneproof.definitions.suite import BUILT_IN
from laneproof.metrics.summary import summarise
from laneproof.promotion.ledger import Ledger
from laneproof.records.base import FORMAT_VERSION
from laneproof.records.scores import output_key
from laneproof.records.store import StoredRun
from laneproof.reports.folders import rendered, report_of
from support.played import recheck, status
from support.workspace import Workspace

WRITTEN_IN = "/tmp/example/suite"
OF_TODAY = {"message", "reason", "detail", "format_version", "ledger"}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="v{}".format)
def suite(request, tmp_path, monkeypatch):
    """A copy of that version's suite, with all that was stored in it."""
    monkeypatch.chdir(shutil.copytree(BUILT_IN / f"tests/formats/v{request.param}", tmp_path / "s"))
    return tmp_path / "s"


def lost(stored, today, path=""):
    """The places at which `today` lacks or alters something. It may hold more."""
    if isinstance(stored, dict) and isinstance(today, dict):
        return [p for key in stored for p in lost(stored[key], today.get(key), f"{path}.{key}")]
    if isinstance(stored, list) and isinstance(today, list) and len(stored) == len(today):
        return [place for pair in zip(stored, today, strict=True) for place in lost(*pair, path)]
    return [] if today == (pytest.approx(stored) if type(stored) is float else stored) else [path]


def as_json(record):
    return json.loads(record.model_dump_json())


def runs_in(folder):
    return [StoredRun(manifest.parent) for manifest in sorted(folder.rglob("manifest.json"))]


def without_prose(text):
    """A JSON document without its version, its sentences, and what it told the ledger."""
    return json.loads(text, object_hook=lambda own: {k: own[k] for k in own.keys() - OF_TODAY})


def test_every_stored_value_is_read_back(suite):
    for run in runs_in(suite):
        pairs = [((run.folder / "manifest.json").read_text(), run.manifest())]
        for name, records in (("attempts.jsonl", run.attempts()), ("scores.jsonl", run.scores())):
            path = run.folder / name
            pairs += zip(
                path.read_text().splitlines() if path.exists() else [], records, strict=True
            )
        assert [
            place for text, read in pairs for place in lost(json.loads(text), as_json(read))
        ] == []
    ledger = Ledger(suite / "ledger").read()
    for entry in ledger.sound():
        stored = json.loads((ledger.folders[entry.sha256] / "entry.json").read_text())
        assert lost(stored, as_json(entry)) == []


def test_a_run_gives_the_result_that_it_gave(suite):
    stored, run = without_prose((suite / "run/result.json").read_text()), StoredRun(suite / "run")
    today = as_json(summarise(run.manifest(), run.attempts(), stored["run_dir"]))
    assert lost(stored | {"notes": []}, today | {"notes": []}) == []
    changes = recheck(suite / "run", str(suite)).changes
    assert (changes.attempts_judged > 0, changes.attempts, changes.figures) == (True, [], [])
    assert "identical" in rendered(report_of(suite / "run"), "markdown")


@pytest.mark.parametrize("folder", ["run", "sweep", "bisection", "comparison"])
def test_every_stored_score_still_belongs_to_an_attempt(suite, folder):
    scores = (scored for run in runs_in(suite / folder) for scored in run.scores())
    keys = {scored.control.of if scored.control else scored.key for scored in scores}
    attempts = [attempt for run in runs_in(suite / folder) for attempt in run.attempts()]
    assert keys
    assert keys <= set(map(output_key, attempts))


@pytest.mark.parametrize(
    ("result", "command", "exit_status"),
    [
        ("sweep/result.json", "sweep --resume sweep", 0),
        ("bisection/bisection.json", "bisect --resume bisection", 0),
        ("comparison/fidelity.json", "compare comparison/candidate comparison/reference", 1),
    ],
)
def test_a_finished_campaign_gives_its_result_again_with_no_launch(
    suite, result, command, exit_status
):
    # Resuming reads the definitions where they were.
    for path in [*suite.rglob("*.json"), *suite.rglob("*.toml")]:
        path.write_text(path.read_text().replace(WRITTEN_IN, str(suite)))
    stored = without_prose((suite / result).read_text())
    stored.pop("saved_as", None)  # judging two stored runs again saves nothing
    launches = [len(run.manifest().launches) for run in runs_in(suite)]

    done = Workspace(suite).laneproof(*command.split(), "--json")

    assert done.status == exit_status, done.stderr
    changed = lost(stored, without_prose(done.stdout))
    assert [place for place in changed if ".noise_floor.limits." not in place] == []  # measured now
    assert [len(run.manifest().launches) for run in runs_in(suite)] == launches


@pytest.mark.parametrize(
    ("folder", "verdict"), [("sweep", "best"), ("comparison", "corrupted"), ("bisection", "guilty")]
)
def test_a_campaign_still_gets_its_report(suite, folder, verdict):
    assert report_of(suite / folder).verdict.word == verdict


@pytest.mark.parametrize("suite", range(2, FORMAT_VERSION + 1), indirect=True)
def test_a_baseline_still_judges_with_no_launch(suite):
    done = Workspace(suite).laneproof(
        "audit", "comparison/candidate", "--reference", "baseline", "--json"
    )
    assert (done.status, done.json["fidelity"]) == (1, "corrupted"), done.stderr


def test_a_ledger_and_its_definitions_still_verify(suite):
    found = status(verifying=True)
    assert found.problems == []
    assert [(grant.task, grant.lane) for grant in found.promoted] == [("capital", "tuned")]
    assert [(e.kind, e.stands) for e in found.history] == [("refused", True), ("promoted", False)]


@pytest.mark.parametrize(
    ("file", "opening"),
    [
        ("run/manifest.json", lambda s: report_of(s / "run")),
        ("ledger/*/entry.json", lambda _: status()),
    ],
)
def test_a_newer_format_gets_a_clear_message(suite, file, opening):
    path = next(suite.glob(file))
    path.write_text(json.dumps({"format_version": FORMAT_VERSION + 1, "shaped": "otherwise"}))
    with pytest.raises(
        LaneproofError, match=r"newer than this laneproof knows .* upgrade laneproof"
    ):
        opening(suite)


def test_the_example_run_opens_and_its_audit_refuses_it():
    report = report_of(BUILT_IN / "runs/example")
    assert (report.verdict.word, report.criteria[0].outcome.word) == ("corrupted", "passed")
