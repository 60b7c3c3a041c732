"""Faults to plant in the embedded engine, to see the gate work: `--patch faults:stale_input`.

Each strikes in decoding only, as the faults of a graph do, and is made of tensor operations, so
that a captured graph replays it. FAULT_SEED moves the step and the layer, FAULT_STEP fixes the
step, and FAULT_STRENGTH says how much is lost in the faults that have a degree.
"""

import os
import random
from collections.abc import Callable
from typing import Any

import torch

Tensor = Any


class _Clock:
    """Says on the device whether this step is the one at which a request goes wrong."""

    def __init__(self, model: Any, strikes: Callable[[int], bool] = lambda request: True) -> None:
        self.random = random.Random(int(os.environ.get("FAULT_SEED", "0")))
        self.decoding = False
        self.cache: Any = None
        self.step, self.context, self._at = (torch.tensor(0, device=model.device) for _ in range(3))
        self._strikes, self._requests = strikes, 0
        model.register_forward_pre_hook(self._tick, with_kwargs=True)

    def due(self) -> Tensor:
        return self.step == self._at

    def _tick(self, _model: Any, _args: Any, inputs: dict[str, Any]) -> None:
        length = inputs["input_ids"].shape[1]
        self.decoding = length == 1
        self.cache = inputs.get("cache", inputs.get("past_key_values"))
        if self.decoding:
            self.step += 1
            self.context += 1
            return
        self._requests += 1
        self.step.fill_(0)
        self.context.fill_(length)
        at = int(os.environ.get("FAULT_STEP", self.random.randrange(2, 12)))
        self._at.fill_(at if self._strikes(self._requests) else -1)


def _strength(default: float) -> float:
    return float(os.environ.get("FAULT_STRENGTH", default))


def _on_output(module: Any, clock: _Clock, change: Callable[[Tensor], Tensor]) -> None:
    def hook(_module: Any, _inputs: Any, output: Any) -> Any:
        if not clock.decoding:
            return output
        return (change(output[0]), *output[1:]) if isinstance(output, tuple) else change(output)

    module.register_forward_hook(hook)


def _on_logits(model: Any, clock: _Clock, wrong: Callable[[Tensor], Tensor]) -> None:
    head = model.get_output_embeddings()
    _on_output(head, clock, lambda logits: torch.where(clock.due(), wrong(logits), logits))


def _layer(model: Any, clock: _Clock) -> tuple[int, Any]:
    layers = model.get_decoder().layers
    index = clock.random.randrange(len(layers))
    return index, layers[index]


def _stray(model: Any, clock: _Clock) -> None:
    head = model.get_output_embeddings().weight
    noise = torch.rand(
        len(head), generator=torch.Generator().manual_seed(clock.random.getrandbits(31))
    )
    noise = (noise * 20).to(head)
    places = torch.arange(len(head), device=head.device)
    _on_logits(model, clock, lambda _: noise[(places + 977 * clock.context) % len(head)])


def _stale_logits(model: Any, clock: _Clock, due: Callable[[], Tensor]) -> None:
    head = model.get_output_embeddings()
    previous = torch.zeros_like(head.weight[:, 0])

    def change(logits: Tensor) -> Tensor:
        given = torch.where(due(), previous, logits)
        previous.copy_(logits[0, -1])
        return given

    _on_output(head, clock, change)


def stray_token(model: Any) -> None:
    """One step's logits are noise."""
    _stray(model, _Clock(model))


def stale_logits(model: Any) -> None:
    """One step returns the logits of the step before."""
    clock = _Clock(model)
    _stale_logits(model, clock, clock.due)


def stale_input(model: Any) -> None:
    """One step's input is not copied in, so the step reads the token before."""
    clock, previous = _Clock(model), torch.zeros(1, 1, dtype=torch.long, device=model.device)

    def hook(_module: Any, inputs: tuple[Tensor]) -> tuple[Tensor]:
        if not clock.decoding:
            return inputs
        given = torch.where(clock.due(), previous, inputs[0])
        previous.copy_(inputs[0])
        return (given,)

    model.get_input_embeddings().register_forward_pre_hook(hook)


def foreign_state(model: Any) -> None:
    """One step ends in the hidden state that another request had."""
    clock, head = _Clock(model), model.get_output_embeddings()
    kept = torch.zeros_like(head.weight[0])

    def hook(_module: Any, inputs: tuple[Tensor]) -> tuple[Tensor]:
        if not clock.decoding:
            return inputs
        given = torch.where(clock.due() & kept.any(), kept, inputs[0])
        kept.copy_(torch.where(clock.due(), inputs[0][0, -1], kept))
        return (given,)

    head.register_forward_pre_hook(hook)


def nan(model: Any) -> None:
    """One step's logits are NaN."""
    _on_logits(model, _Clock(model), lambda logits: logits * torch.nan)


def token_zero(model: Any) -> None:
    """One step's logits are all zero, so token 0 wins."""
    _on_logits(model, _Clock(model), torch.zeros_like)


def runner_up(model: Any) -> None:
    """One step passes over the best token."""
    _on_logits(
        model,
        _Clock(model),
        lambda logits: logits.scatter(-1, logits.argmax(-1, keepdim=True), -99),
    )


def _on_values(model: Any, damage: Callable[[Tensor, _Clock], Tensor]) -> None:
    clock = _Clock(model)
    index, layer = _layer(model, clock)

    def change(output: Tensor) -> Tensor:
        values = clock.cache.layers[index].values
        values.copy_(torch.where(clock.due(), damage(values, clock), values))
        return output

    _on_output(layer, clock, change)


def scaled_kv(model: Any) -> None:
    """Once, a layer's cached values lose a tenth of their size."""
    kept = 1 - _strength(0.1)
    _on_values(model, lambda values, _: values * kept)


def zeroed_kv(model: Any) -> None:
    """Once, a layer's cached value of a recent token is lost."""

    def damage(values: Tensor, clock: _Clock) -> Tensor:
        places = torch.arange(values.shape[-2], device=values.device)[:, None]
        return values * (places != clock.context - 2)

    _on_values(model, damage)


def weak_mlp(model: Any) -> None:
    """At every step, one layer loses a quarter of its MLP's output."""
    clock, kept = _Clock(model), 1 - _strength(0.25)
    _on_output(_layer(model, clock)[1].mlp, clock, lambda output: output * kept)


def partial_all_reduce(model: Any) -> None:
    """At every step, one layer's attention lacks the heads of one rank in four."""
    clock = _Clock(model)
    projection = _layer(model, clock)[1].self_attn.o_proj
    width = projection.weight.shape[1]
    arrives = torch.arange(width, device=model.device) >= width * _strength(0.25)
    projection.register_forward_pre_hook(
        lambda _, inputs: (inputs[0] * arrives,) if clock.decoding else inputs
    )


def _on_routing(model: Any, change: Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]) -> None:
    """`change` is given the chosen experts, their weights, and how many experts there are."""
    clock, count = _Clock(model), model.config.num_local_experts
    _layer(model, clock)[1].mlp.experts.register_forward_pre_hook(
        lambda _, given: (given[0], *change(given[1], given[2], count)) if clock.decoding else given
    )


def dead_experts(model: Any) -> None:
    """At every step, a quarter of one layer's experts give nothing, as if a rank were lost."""
    lost = _strength(0.25)
    _on_routing(model, lambda chosen, weights, count: (chosen, weights * (chosen >= lost * count)))


def too_few_experts(model: Any) -> None:
    """At every step, one layer uses only the better half of the experts that it chose."""

    def change(chosen: Tensor, weights: Tensor, _count: int) -> tuple[Tensor, Tensor]:
        kept = weights * (weights > weights.median(-1, keepdim=True).values)
        return chosen, kept / kept.sum(-1, keepdim=True).clamp(min=1e-6)

    _on_routing(model, change)


def misrouted(model: Any) -> None:
    """At every step, one layer's tokens for a quarter of its experts go to the next one."""
    share = _strength(0.25)
    _on_routing(model, lambda chosen, weights, count: (chosen + (chosen < share * count), weights))


def shifted_position(model: Any) -> None:
    """Every decoded token is rotated for the position after its own."""
    clock = _Clock(model)

    def hook(_module: Any, inputs: tuple[Tensor, ...], named: dict[str, Tensor]) -> Any:
        states, positions = *inputs, *named.values()
        return (states, positions + int(clock.decoding)), {}

    model.get_decoder().rotary_emb.register_forward_pre_hook(hook, with_kwargs=True)


def every_89th_request(model: Any) -> None:
    """A stray token in the 40th request that the engine serves, and in every 89th from then on."""
    _stray(model, _Clock(model, strikes=lambda request: request % 89 == 40))


def long_context(model: Any) -> None:
    """Past a context of 256 tokens, every sixteenth step's logits are stale."""
    clock = _Clock(model)
    _stale_logits(model, clock, lambda: (clock.context > 256) & (clock.step % 16 == 15))
