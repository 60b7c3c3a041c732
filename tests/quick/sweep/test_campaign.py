"""Whole sweeps, on an engine played in the test's own process."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from laneproof.definitions.request import RunRequest
from laneproof.errors import DefinitionError
from laneproof.reports.folders import rendered, report_of
from laneproof.reports.sweep import remarks, sweep_report
from laneproof.sweep.driver import PreparedSweep
from laneproof.sweep.result import sweep_result
from support.played import PlayedEngine, Stage, codes, said

OUT = Path("out")
JUDGED = 'reference = "plain"\n'
WRONG = {"says": "All curds are ready.", "tok_s": 300}


@pytest.fixture(autouse=True)
def stage(workspace, monkeypatch):
    """Its `envs` has each launch's environment. Each launch leaves a compile cache."""
    stage = Stage(workspace, monkeypatch)
    stage.envs = []

    def launch(lane, env, _):
        stage.envs.append(env)
        Path(env["VLLM_CACHE_ROOT"]).mkdir(parents=True, exist_ok=True)
        return PlayedEngine(lane, stage)

    stage.context = replace(stage.context, start_engine=launch)
    return stage


def write(top="", **variants):
    text = f'lane = "fast"\ntasks = ["status"]\nprobes = ["status"]\nwarmup_runs = 0\n{top}\n'
    for name, options in variants.items():
        text += f"[variants.{name}.options]\n"
        text += "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())
    Path("a.toml").write_text("repeat = 2\n" * ("repeat" not in top) + text)


def swept(stage, top="", **variants):
    write(top, **variants)
    return PreparedSweep(Path("a.toml"), RunRequest()).run(OUT, stage.context)


def resumed(stage, folder=OUT):
    return PreparedSweep.resuming(folder).run(None, stage.context)


def by_name(sweep, field):
    return {cell.name: getattr(cell, field) for cell in sweep.cells}


def caches(stage):
    return [env["VLLM_CACHE_ROOT"] for env in stage.envs]


def test_no_lane_stands_in_for_a_judge_that_will_not_start(stage):
    variants = {"base": {"will_not_start": True}, "wrong": WRONG, "sound": {}}

    first = swept(stage, **variants)

    assert (first.complete, first.best, first.reference) == (True, None, None)
    assert by_name(first, "rank") == {"wrong": 1, "sound": 2, "base": None}
    assert set(by_name(first, "fidelity").values()) == {"inconclusive"}
    assert 'name a "reference"' in said(first.notes, "no_judge")

    write(JUDGED, **variants)
    again = resumed(stage)
    assert (again.best, by_name(again, "mark")["wrong"]) == ("sound", "corrupted")


def test_another_baseline_is_not_another_judge(stage):
    swept(stage, sound={}, wrong=WRONG)
    write('baseline = "wrong"', sound={}, wrong=WRONG)

    again = resumed(stage)

    assert (again.baseline, again.reference, again.best) == ("wrong", "sound", "sound")
    assert (by_name(again, "mark")["wrong"], len(stage.launches)) == ("corrupted", 3)


@pytest.mark.parametrize("top", ["", 'reference = "fast"'])
def test_the_judges_own_lane_is_taken_on_trust(stage, top):
    result = swept(stage, top, same={}, slow={"tok_s": 50})

    assert by_name(result, "on_trust") == {"same": True, "slow": False}
    assert "it is the reference too" in sweep_report(result).limits[0]
    assert "rank 1, reference" in rendered(report_of(OUT), "junit")
    first = BeautifulSoup(rendered(report_of(OUT), "html"), "lxml").select("tr:has(td)")[0]
    assert [cell.get_text() for cell in first.select("td")[:3]] == ["1", "neutral", "reference"]


def test_a_lane_whose_probes_are_lost_is_unaudited(stage):
    swept(stage, JUDGED, sound={}, rash={"tok_s": 200, "slips_free": True})
    (OUT / "lane-02/round-1/001/attempts.jsonl").write_text("")

    result = sweep_result(OUT)

    assert (result.best, by_name(result, "fidelity")["rash"]) == ("sound", "inconclusive")
    assert "lane-02/round-1/001" in said(result.audits[1].reasons, "probes_missing")


def test_each_row_of_the_csv_begins_with_its_own_cells_verdict(stage):
    swept(stage, JUDGED, base={}, quick={"tok_s": 200}, wrong=WRONG, huge={"will_not_start": True})
    rows = list(csv.reader(io.StringIO(rendered(report_of(OUT), "csv"))))
    assert [(row[0], row[2]) for row in rows] == [
        ("laneproof_verdict", "cell"),
        ("best", "quick"),
        ("neutral", "base"),
        ("blocked", "huge"),
        ("corrupted", "wrong"),
    ]


def test_each_lane_keeps_a_cache_of_its_own_until_the_sweep_is_complete(stage):
    stage.lane("fast", 'cache_root = "shared"')
    stage.quirks["fast"] = {"in_launch": {2: {"interrupted_at": 2}}}
    assert swept(stage, "launches = 2\nrelaunches = 0", a={}, b={"tok_s": 200}).interrupted
    assert all(Path(cache).is_dir() for cache in caches(stage))

    assert resumed(stage).passed

    a, b, *later, reference = caches(stage)
    assert (later, len({a, b, reference})) == ([b, b, a], 3)
    assert not any(Path(cache).exists() for cache in caches(stage))


def test_caches_that_the_matrix_compares_are_used_and_kept(stage):
    swept(stage, 'matrix.env.VLLM_CACHE_ROOT = ["old", "new"]', a={}, b={"tok_s": 50})
    *lanes, reference = caches(stage)
    assert (lanes, reference in lanes, Path("old").is_dir()) == (["old", "new"] * 2, False, True)


def test_a_sweep_that_was_moved_can_be_resumed(stage):
    stage.quirks["fast"] = {"in_launch": {0: {"interrupted_at": 3}}}
    assert swept(stage).interrupted
    assert resumed(stage, OUT.rename("moved")).passed


def test_a_cell_that_ran_warm_is_neither_better_nor_best(stage):
    result = swept(stage, JUDGED, cold={}, warm={"always_warm": True, "tok_s": 300})
    warm = result.cells[1]
    assert (result.best, warm.name, warm.mark) == ("cold", "warm", "neutral")
    assert "from its prefix cache" in " ".join(remarks(warm, result))


def test_a_lane_that_crashed_in_one_cell_is_not_best_in_another(stage):
    # Two requests probe, two time the first cell, and the next begins the second.
    top = f"{JUDGED}matrix.concurrency = [1, 2]"
    result = swept(stage, top, steady={}, frail={"crashes_at": 5, "tok_s": 200})

    sibling = next(cell for cell in result.cells if cell.name == "frail concurrency=1")
    assert (result.best.split()[0], sibling.rank) == ("steady", 3)
    assert codes(sibling.objections) == ["crashed"]
    assert "the engine died" in " ".join(remarks(sibling, result))


def test_cells_share_a_launch_until_one_runs_out_of_memory(stage):
    stage.quirks["fast"] = {"in_launch": {0: {"runs_out_at": 5}}}

    result = swept(stage, f"{JUDGED}matrix.concurrency = [1, 2, 3, 4]")

    cells = {cell.settings["concurrency"]: cell for cell in result.cells}
    assert (cells[2].mark, cells[2].blocked.code) == ("blocked", "out_of_memory")
    assert all(cells[n].rank and cells[n].clean for n in (1, 3, 4))
    assert (result.passed, stage.launches) == (True, ["fast", "fast", "plain"])


def test_a_sweep_is_not_resumed_on_other_definitions_or_weights(stage):
    stage.quirks["fast"] = {"interrupted_at": 3}
    assert swept(stage).interrupted

    write("repeat = 3")
    with pytest.raises(DefinitionError, match=r"cannot resume.*repeat"):
        resumed(stage)
    with pytest.raises(DefinitionError, match="is not an empty folder"):
        swept(stage)
    stage.quirks["fast"] = {"weights": "others"}
    changed = resumed(stage)
    assert (changed.error.code, changed.cells[0].mark) == ("lane_changed", "pending")

    stage.quirks.clear()
    assert resumed(stage).passed


def test_rounds_go_there_and_back_and_no_secret_is_stored(stage):
    secret = "hf_0123456789abcdef"

    result = swept(stage, f'launches = 2\nmatrix.env.HF_TOKEN = [false, "{secret}"]')

    assert [env.get("HF_TOKEN") for env in stage.envs] == [None, secret, secret, None, None]
    assert {cell.measures[0].metrics.accepted_outputs for cell in result.cells} == {4}
    assert not any(secret in path.read_text() for path in OUT.rglob("*") if path.is_file())


def test_a_lucky_first_launch_is_found_out(stage):
    stage.quirks["fast"] = {"in_launch": {1: {"tok_s": 149}}}

    result = swept(stage, JUDGED, base={}, lucky={"block_size": 8}, slow={"tok_s": 90})

    assert (result.best, result.leaders) == ("base", ["base", "lucky"])
    assert by_name(result, "tok_s") == pytest.approx({"base": 100, "lucky": 100, "slow": 90})
    assert (sweep_report(result).verdict.word, stage.launches.count("fast")) == ("kept", 3 + 2 * 4)


def test_without_relaunches_it_cannot_tell_until_it_is_resumed_with_them(stage):
    variants = {"base": {}, "quick": {"tok_s": 200}, "wrong": WRONG}
    first = swept(stage, f"{JUDGED}relaunches = 0", **variants)
    assert (first.best, first.ties, len(stage.launches)) == ("base", ["quick"], 4)
    assert "cannot tell" in " ".join(remarks(first.cells[1], first))

    write(JUDGED, **variants)
    stage.quirks["fast"] = {"in_launch": {6: {"interrupted_at": 3}}}
    assert not resumed(stage).complete
    write(f"{JUDGED}relaunches = 0", **variants)  # too late to drop the launches that were made
    done = resumed(stage)

    assert (done.best, done.ties, done.cells[0].speedup.mean.launches) == ("quick", [], 4)
    assert sweep_report(done).verdict.word == "best"


def test_what_a_relaunch_writes_is_audited(stage):
    stage.quirks["fast"] = {"in_launch": {5: {"slips_free": True}}}
    result = swept(stage, JUDGED, base={}, quick={"tok_s": 200, "block_size": 8})
    marks = by_name(result, "mark")
    assert (result.leaders, sorted(marks.values())) == (["base", "quick"], ["corrupted", "neutral"])


def test_speculation_that_never_drafted_is_named(stage):
    stage.workspace.write("lanes/fast.toml", 'engine = "vllm-server"\nmodel = "org/model"')
    result = swept(stage, base={}, ngram={"speculative_config": "ngram"})
    assert [codes(cell.notes) for cell in result.cells] == [[], ["never_drafted"]]
