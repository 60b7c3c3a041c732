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
        for repeat in range(1, 4):
            clock.now += 10
            display.progress(repeat, 3)

    assert capsys.readouterr().err.splitlines() == [
        "scoring output 2",
        "scoring output 4",
        "1/3 repeats, 0 rejected",
        "3/3 repeats, 0 rejected",
    ]
