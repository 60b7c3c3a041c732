"""A program written against a release keeps working: no name that it may use goes away."""

from support import surface


def test_every_released_flag_argument_and_key_is_still_there():
    released = surface.released()

    assert ("laneproof run", "--retry-until-pass") in released
    assert sorted(released - set(surface.today())) == []
