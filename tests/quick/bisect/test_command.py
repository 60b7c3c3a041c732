"""`bisect`, through the real command and the real worker, counting the engine's own starts."""

import json
from pathlib import Path

import pytest

from laneproof.campaigns.bisect.campaign import bisect
from laneproof.campaigns.bisect.lanes import BisectRequest
from laneproof.errors import DefinitionError
from support.workspace import finish, wait_until

TEXT = "All systems are operational, and every card is warm."
ROUNDED = TEXT.replace("systems", "sYstems")
FAULT = {"every": {"text": TEXT.replace("card", "curd")}}
BISECT = ["bisect", "plain", "tuned", "--task", "free", "--probe", "none", "--run-dir", "found"]


@pytest.fixture
def lanes(workspace):
    def write(count, *when):
        workspace.write("tasks/free.toml", 'prompt = "Report."\nmax_tokens = 60')
        rules = [{"variables": names.split(), **changes} for names, changes in when]
        tops = {"Y": 0.001, "~": 9}
        workspace.script_lane("plain", ".", text=TEXT, runners_up=tops, when=rules)
        workspace.write("lanes/tuned.sh", "".join(f"export K{n:02}=1\n" for n in range(count)))
        workspace.write("lanes/tuned.toml", 'extends = "plain"\nenv_files = ["tuned.sh"]')

    return write


def starts(workspace):
    return len(workspace.read_lines("launches.jsonl"))


def test_one_setting_among_16_is_found_in_8_starts_though_another_changes_rounding(
    workspace, lanes
):
    hidden = {"every": {"text": ROUNDED.replace("card", "curd")}}
    lanes(16, ("K01", {"every": {"text": ROUNDED}}), ("K09", FAULT), ("K01 K09", hidden))

    done = workspace.laneproof(*BISECT, "--out", "lanes/mended.toml", "--max-requests", 40)

    assert (done.status, done.stdout.splitlines()[0]) == (0, "GUILTY  env.K09"), done.stderr
    assert "every c[u" in done.stdout
    assert "clean   all but env.K09" in done.stdout
    assert starts(workspace) == workspace.read_json("found/bisection.json")["launches"] == 8
    left = workspace.laneproof("bisect", "mended", "tuned", "--dry-run", "--json")
    assert left.json["settings"] == [{"name": "env.K09", "good": None, "bad": "1"}]
    assert starts(workspace) == 8


def test_a_pair_that_strikes_request_40_is_found_and_a_resumed_bisection_repeats_no_start(
    workspace, lanes
):
    lanes(2, ("K00 K01", {"in_each_launch": {"40": FAULT["every"]}}))
    script = workspace.read_json("script.json") | {"at": {"60": {"sleep": 60}}}
    workspace.write("script.json", json.dumps(script))
    process = workspace.start(*BISECT, "--max-requests", 90)
    wait_until(lambda: len(workspace.read_lines("requests.jsonl")) == 60)
    process.terminate()
    assert finish(process).status == 130

    done = workspace.laneproof("bisect", "--resume", "found", "--json")

    assert done.json["causes"] == [{"settings": ["env.K00", "env.K01"], "inseparable": []}]
    assert [trial["outcome"] for trial in done.json["trials"]] == [
        *("clean", "faulty", None),
        *("clean", "clean", "faulty", "clean"),
    ]
    assert starts(workspace) == 7


def test_a_mix_that_crashes_is_skipped_and_one_that_cannot_score_is_audited(workspace, lanes):
    unscored = {"every": {"text": ROUNDED}, "score": {"raise": "no memory for logits"}}
    crash = {"in_each_launch": {"2": {"signal": "SIGKILL"}}}
    lanes(2, ("K00", unscored), ("K01", crash), ("K00 K01", FAULT | {"in_each_launch": {}}))

    done = workspace.laneproof(*BISECT, "--json")

    assert done.json["causes"] == [{"settings": ["env.K00", "env.K01"], "inseparable": ["env.K00"]}]
    mixes = [(trial["role"], trial["outcome"]) for trial in done.json["trials"][2:5]]
    assert mixes == [("mix", "clean"), ("audit", None), ("mix", "skipped")]


@pytest.mark.parametrize(
    ("when", "status", "said", "launches"),
    [
        (("K00", {"every": {"text": ROUNDED}}), 3, "no fault shows in 10 requests", 3),
        (("", FAULT), 3, "the good lane is no reference", 1),
        (("K00", {"start": {"raise": "out of memory"}}), 4, "the bad lane cannot be run", 2),
    ],
)
def test_nothing_is_blamed_unless_the_good_lane_is_clean_and_the_bad_one_is_not(
    workspace, lanes, when, status, said, launches
):
    lanes(2, when)
    done = workspace.laneproof(*BISECT, "--max-requests", 20)
    assert (done.status, said in done.stdout, starts(workspace)) == (status, True, launches)
    assert not (workspace.folder / "found/reverted.toml").exists()


@pytest.mark.parametrize(("out", "folder"), [("lanes/tuned.toml", "found"), (None, "lanes")])
def test_what_is_in_the_way_is_refused_before_any_start(workspace, lanes, monkeypatch, out, folder):
    lanes(2)
    monkeypatch.chdir(workspace.folder)
    with pytest.raises(DefinitionError, match=r"never overwritten|not an empty folder"):
        bisect(BisectRequest(good="plain", bad="tuned", out=out), Path(folder))
    assert starts(workspace) == 0
