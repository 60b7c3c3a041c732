"""A name that a release's manual shows goes away only with an upgrade step in the changelog."""

import pytest

from support import surface

STEP = "- Removed `--old` from `laneproof run`:\n  give `--new`.\n"


def test_every_released_name_is_still_there_or_has_an_upgrade_step():
    released = surface.released()
    gone = released - set(surface.today())

    assert ("laneproof run", "--retry-until-pass") in released
    assert sorted(gone - surface.retired(gone, surface.CHANGELOG.read_text())) == [], (
        f"restore each, or add a step like this under Upgrading in CHANGELOG.md: {STEP}"
    )


@pytest.mark.parametrize(
    ("coming", "retires"),
    [
        (f"### Upgrading\n\n{STEP}", True),
        (STEP, False),
        (f"### Upgrading\n\n## 0.1.0\n\n### Upgrading\n\n{STEP}", False),
        ("### Upgrading\n\n- Removed `--old` from `laneproof run`:\n- Something else.\n", False),
        ("### Upgrading\n\n- Removed `--old` from `laneproof check`: give `--new`.\n", False),
    ],
    ids=["a step", "no heading", "an earlier release", "no way out", "another command"],
)
def test_only_a_step_of_the_coming_release_retires_a_name(coming, retires):
    gone = {("laneproof run", "--old")}
    assert (surface.retired(gone, f"# Changelog\n\n## Unreleased\n\n{coming}") == gone) is retires


def test_a_step_covers_what_lies_under_its_name():
    under = {("result", "error"), ("result.error", "code")}
    changelog = "\n## Next\n### Upgrading\n- Removed `error` from `result`: read `errors`.\n"
    assert surface.retired({*under, ("result.errors", "code")}, changelog) == under
