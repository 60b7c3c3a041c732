"""`bisect`, through the real command and the real worker, counting the engine's own starts."""

import pytest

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
    assert (
        "<title>GUILTY: tuned against plain" in (workspace.folder / "found/report.html").read_text()
    )
    assert starts(workspace) == workspace.read_json("found/bisection.json")["launches"] == 8
    assert 'extends = "tuned"' in (workspace.folder / "lanes/mended.toml").read_text()
    left = workspace.laneproof("bisect", "mended", "tuned", "--dry-run", "--json")
    assert left.json["settings"] == [{"name": "env.K09", "good": None, "bad": "1"}]
    again = workspace.laneproof("bisect", "--resume", "found", "--json")
    assert (again.status, again.json["guilty"], starts(workspace)) == (0, ["env.K09"], 8)


@pytest.mark.parametrize(
    ("when", "status", "said", "launches"),
    [
        (("", FAULT), 3, "the good lane is no reference", 1),
        (("K00", {"start": {"raise": "out of memory"}}), 4, "the bad lane cannot be run", 2),
    ],
)
def test_nothing_is_blamed_unless_the_good_lane_is_clean_and_the_bad_one_runs(
    workspace, lanes, when, status, said, launches
):
    lanes(2, when)
    done = workspace.laneproof(*BISECT, "--max-requests", 20)
    assert (done.status, said in done.stdout, starts(workspace)) == (status, True, launches)
    assert not (workspace.folder / "found/reverted.toml").exists()
