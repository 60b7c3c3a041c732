"""Progress in a log, where there is no bar."""

from types import SimpleNamespace

from laneproof.reports import progress


def test_long_work_of_any_kind_prints_a_line_now_and_then(monkeypatch, capsys):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)

    with progress.ProgressDisplay() as display:
        for output in range(1, 6):
            clock.now += 10
            display.doing(f"scoring output {output}")
        display.doing("port_json")
        display.launched(None)
        for repeat in range(1, 4):
            clock.now += 10
            display.progress(repeat, 3)

    assert capsys.readouterr().err.splitlines() == [
        "scoring output 2",
        "scoring output 4",
        "port_json: 1/3 done, 0 rejected; about 20 s to go",
        "port_json: 3/3 done, 0 rejected",
    ]


def test_a_campaigns_time_counts_down_until_it_is_overrun(monkeypatch, capsys):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)

    with progress.ProgressDisplay() as display:
        display.time_left(600)
        for clock.now in (120, 700):
            display.doing("scoring")

    said = capsys.readouterr().err.splitlines()
    assert said == ["scoring; about 8 min left in all", "scoring; past the estimate"]
