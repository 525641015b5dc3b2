"""What the recurrent networks that use only their last step share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from uavbench.models.kernels.common import can_replace_operators

STRETCH = 128
VANISHED = 2.0**-40  # of the first gradient: far below what float32 can add to it

Advance = Callable[[int, int, Tensor | None], Tensor]


def initialise_as_keras(network: nn.Module) -> None:
    """Glorot weights, orthogonal recurrences, zero biases, and an LSTM's forget gates open."""
    for module in network.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if name.startswith("weight"):
                (nn.init.orthogonal_ if "_hh" in name else nn.init.xavier_uniform_)(parameter)
                continue
            nn.init.zeros_(parameter)
            if isinstance(module, nn.LSTM) and "_ih" in name:
                nn.init.ones_(parameter[module.hidden_size : 2 * module.hidden_size])


def last_state(advance: Advance, length: int, x: Tensor, network: nn.Module) -> Tensor:
    """The state after `length` steps, where `advance(start, stop, state)` runs the steps between.

    The backward pass recomputes one stretch at a time from the end, so it holds the activations of only one, and
    stops once the gradient has vanished. Going on through thousands of steps would only multiply denormal numbers.
    """
    if not can_replace_operators():
        return advance(0, length, None)
    return _ByStretches.apply(advance, length, x.device.type, *network.parameters())


class _ByStretches(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, advance: Advance, length: int, device_type: str, *parameters: Tensor) -> Tensor:
        ctx.autocast = device_type, torch.get_autocast_dtype(device_type), torch.is_autocast_enabled(device_type)
        ctx.advance, ctx.parameters, ctx.stretches = advance, parameters, []
        state = None
        for start in range(0, length, STRETCH):
            ctx.stretches.append((start, min(start + STRETCH, length), state))
            state = advance(*ctx.stretches[-1])
        assert state is not None
        return state

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradient, floor = gradients[0], VANISHED * gradients[0].abs().max()
        totals = [torch.zeros_like(each) for each in ctx.parameters]
        for start, stop, state in reversed(ctx.stretches):
            earlier = [] if state is None else [state.detach().requires_grad_()]
            with torch.enable_grad(), torch.autocast(*ctx.autocast):
                after = ctx.advance(start, stop, *earlier or [None])
            found = torch.autograd.grad(after, [*ctx.parameters, *earlier], gradient, materialize_grads=True)
            torch._foreach_add_(totals, found[: len(totals)])
            gradient = found[-1]
            if gradient.abs().max() <= floor:
                break
        return None, None, None, *totals
