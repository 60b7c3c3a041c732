"""What makes a server use its whole budget."""

import pytest


@pytest.mark.parametrize("engine", ["vllm-server", "llama-server"])
def test_only_a_fixed_shape_goes_past_the_end_token(bench, engine):
    bench.attach(engine, {"stop_token_ids": [7]}).launch().generate()
    bench.generate(ignore_eos=True)

    plain, shaped = bench.server.requests[-2:]
    assert ("ignore_eos" in plain, shaped["ignore_eos"]) == (False, True)
    assert not shaped.get("stop_token_ids")
