"""Promoting on traffic: the audit of calls, paired pass rates, and what the ledger keeps."""

import lzma
import re
import shutil
import subprocess

import pytest

import laneproof
from laneproof.reports.folders import rendered, report_of
from support.played import IN_PROCESS, codes, said, status
from support.scripted_chat import BRIEF, ENGINES, tool, xml

SECRET = "zq-payroll"
LINES = '<parameter name="lines">12</parameter>\n'
TOOLS = [tool("read", path={"type": "string"}, lines={"type": "integer"})]


def reads(number, name="read"):
    return xml((name, {"path": f"{SECRET}/{number}.txt", "lines": 12}))


def prepare(desk, engine="vllm-server", count=8, shared=(), ours=(), request=(), **script):
    """On `shared` both lanes call a tool that is not there. On `ours` the lane alone misses."""
    turns = ([{"role": "user", "content": f"Open {SECRET} file {n}."}] for n in range(count))
    desk.traffic(
        {"messages": own, "tools": TOOLS, "temperature": 0, **dict(request)} for own in turns
    )
    says = {f"file {n}.": reads(n, "reed" if n in shared else "read") for n in range(count)}
    desk.lane("plain", says=says)

    def drops_the_reasoning(said, streamed):
        if any(f"/{n}.txt" in call["arguments"] for n in ours for call in said["calls"]):
            said["reasoning"] = ""

    return desk.lane("mine", engine, says=says, fault=drops_the_reasoning, **script)


def stray(raw):
    return raw.replace("payroll/1.", "paXroll/1.")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_healthy_lane_is_promoted_in_spite_of_misses_that_the_reference_shares(desk, engine):
    prepare(desk, engine, shared={3, 4})
    done = desk.promote(scenarios=engine == "vllm-server")
    assert done.decision == "promoted", done.reasons
    detail = next(each.detail for each in done.requirements if each.name == "task traffic")
    assert detail.startswith("6/8 at the first attempt, and the reference 6")
    assert said(done.notes, "tool_agreement").count("8/8") == 4


@pytest.mark.parametrize("engine", ENGINES)
def test_a_stray_token_in_valid_arguments_is_refused_and_shown_in_its_call(desk, engine):
    prepare(desk, engine, count=2, slip=stray)
    done = desk.promote()
    assert codes(done.reasons) == ["corrupted"]
    worst = done.fidelity.worst_tokens[0]
    assert (worst.token, worst.expected) == ("X", "y")
    assert worst.before.endswith('<parameter name="path">zq-pa')


@pytest.mark.parametrize(
    ("old", "new"),
    [(">12<", ">13<"), ('"lines"', '"linXs"'), ("12</parameter>\n", "12</parameter>X")],
)
def test_a_stray_token_elsewhere_in_a_call_is_refused(desk, old, new):
    prepare(desk, count=1, slip=lambda raw: raw.replace(old, new))
    assert "corrupted" in codes(desk.promote().reasons)


@pytest.mark.parametrize("lost", [r'(?s)<invoke name="read">(?!.*<invoke).*</invoke>\n', LINES])
def test_a_lane_that_leaves_out_a_call_or_an_optional_argument_is_refused(desk, lost):
    turns = [{"role": "user", "content": "Open both."}]
    desk.traffic([{"messages": turns, "tools": TOOLS, "temperature": 0}])
    says = {"both": xml(*(("read", {"path": name, "lines": 12}) for name in ("a.txt", "b.txt")))}
    desk.lane("plain", says=says)
    desk.lane("mine", says=says, slip=lambda raw: re.sub(lost, "", raw, count=1))
    assert codes(desk.promote().reasons) == ["corrupted"]


def test_a_baseline_serves_traffic_and_keeps_it_out_of_git(desk):
    prepare(desk, shared={3, 4})
    assert laneproof.baseline("plain", "base", "traffic.jsonl", policy=BRIEF, context=IN_PROCESS)
    done = laneproof.promote("mine", "base", "traffic.jsonl", policy=BRIEF, context=IN_PROCESS)
    assert done.decision == "promoted", done.reasons
    assert SECRET not in committed(desk)


def test_a_lane_that_misses_more_than_its_reference_is_refused(desk):
    prepare(desk, ours=range(1, 8))
    done = desk.promote()
    assert (codes(done.reasons), done.corrupted_tasks) == (["not_delivered"], [])
    assert "1/8" in done.reasons[0].message
    assert "text_altered x7" in done.reasons[0].message


def test_compare_fails_such_a_lane_too(desk):
    prepare(desk, ours=range(1, 8))
    found = laneproof.compare("mine", "plain", "traffic.jsonl", probes=[], context=IN_PROCESS)
    assert (found.fidelity, codes(found.reasons)) == ("drifted", ["not_delivered"])


def test_a_few_requests_with_a_miss_prove_nothing(desk):
    prepare(desk, count=2, shared={0})
    assert codes(desk.promote().reasons) == ["too_few_pairs"]


def test_two_lanes_that_fail_alike_prove_nothing(desk):
    prepare(desk, shared=range(6))
    assert codes(desk.promote().reasons) == ["reference_misses"]


def test_a_pass_rate_in_the_policy_is_absolute(desk):
    prepare(desk, count=2, shared={0})
    assert codes(desk.promote(pass_rate=0.6).reasons) == ["not_delivered"]


def test_what_only_the_lane_has_no_room_for_counts_against_it(desk):
    prepare(desk, count=7, request={"max_tokens": 300})
    short = (desk.folder / "traffic.jsonl").read_text()
    desk.workspace.write("traffic.jsonl", short + short.replace("Open", "Please " * 100 + "open"))
    desk.lane("mine", says={f"file {n}.": reads(n) for n in range(7)}, context=1000)
    done = desk.promote()
    assert codes(done.reasons) == ["not_delivered"]
    assert "7 requests skipped for a prompt and budget past" in said(done.notes, "traffic")


def committed(desk):
    """All that `git add` would take, with archives opened, but for the traffic file itself."""
    subprocess.run(["git", "init", "-q"], check=True)
    listed = ["git", "ls-files", "--others", "--exclude-standard"]
    names = subprocess.run(listed, check=True, capture_output=True, text=True).stdout.split()
    files = (desk.folder / name for name in names if name != "traffic.jsonl")
    each = (lzma.decompress(f.read_bytes()) if f.suffix == ".xz" else f.read_bytes() for f in files)
    return b"".join(each).decode()


def test_no_traffic_reaches_git_from_a_refusal_that_quotes_it(desk):
    server = prepare(desk, count=2)
    server.fault = lambda said, _: [c.update(arguments=c["arguments"] * 2) for c in said["calls"]]
    done = desk.promote()
    assert SECRET in " ".join(reason.message for reason in done.reasons)
    assert '"kind": "refused"' in committed(desk)
    assert SECRET not in committed(desk)
    assert status(verifying=True).passed


def test_nor_from_compare_or_from_a_later_campaign_on_another_task(desk):
    prepare(desk, count=2, shared={0})
    assert desk.promote().decision == "inconclusive"
    desk.workspace.write("tasks/hello.toml", 'prompt = "Greet me."\n')
    assert desk.promote("hello").decision == "promoted"
    prepare(desk, count=2, slip=stray)
    found = laneproof.compare("mine", "plain", "traffic.jsonl", probes=[], context=IN_PROCESS)
    assert found.ledger.code == "recorded"
    assert SECRET not in committed(desk)


def test_traffic_is_committed_when_its_task_says_so(desk):
    prepare(desk, count=2)
    desk.workspace.write("open.toml", 'requests = "traffic.jsonl"\nprivate = false\n')
    desk.promote("open.toml")
    shutil.rmtree(desk.folder / "runs")
    assert SECRET in committed(desk)


def test_verifying_says_what_is_not_at_hand_and_sees_what_has_changed(desk):
    prepare(desk, count=4)
    assert desk.promote()
    whole = status(verifying=True)
    assert (whole.problems, whole.notes) == ([], [])
    traffic = desk.folder / "traffic.jsonl"
    traffic.write_text(traffic.read_text().replace("file 3", "file 33"))
    assert "definition_changed" in codes(status(verifying=True).problems)
    traffic.unlink()
    assert "there is no traffic file" in said(status(verifying=True).notes, "not_checked")
    (archive,) = desk.folder.glob("ledger/.private/*.xz")
    archive.write_bytes(archive.read_bytes()[:-40])
    assert codes(status(verifying=True).problems) == ["evidence_altered"]
    archive.unlink()
    assert "is private and not at hand" in said(status(verifying=True).notes, "not_checked")


def test_a_clone_without_earlier_private_outputs_must_set_them_aside(desk):
    prepare(desk, count=2, shared={0})
    assert desk.promote().decision == "inconclusive"
    shutil.rmtree(desk.folder / "ledger/.private")
    done = desk.promote(paired={"margin": 0.6})
    assert "is private, and was not at hand" in said(done.reasons, "earlier_unscored")
    assert desk.promote(paired={"margin": 0.6}, override="they are on the other machine")


@pytest.mark.parametrize("format_", ["html", "markdown", "junit", "csv"])
def test_a_report_can_be_written_without_the_traffic(desk, format_):
    server = prepare(desk, count=2, slip=stray)
    server.fault = lambda said, _: [
        c.update(name=SECRET) for c in said["calls"] if "/0." in c["arguments"]
    ]
    folder = desk.folder / desk.promote().run_dir
    for each in (folder, folder / "01-screen"):
        bare = rendered(report_of(each, without_text=True), format_)
        assert "zq-pa" not in bare
        assert "failed" in bare or "refused" in bare
    assert "zq-pa" in rendered(report_of(folder), format_)


def test_a_sweep_takes_traffic(desk):
    prepare(desk, count=3)
    text = 'lane = "mine"\nreference = "plain"\ntasks = ["traffic.jsonl"]\nrepeat = 3\n'
    desk.workspace.write("sweep.toml", text + "[matrix]\nconcurrency = [2]\n")
    done = desk.workspace.laneproof("sweep", "sweep.toml", "--json")
    assert done.status == 0, done.stdout + done.stderr
    assert [
        m["metrics"]["rejected_attempts"] for c in done.json["cells"] for m in c["measures"]
    ] == [0]
    assert SECRET not in committed(desk)
