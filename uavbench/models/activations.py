"""Measure the activations that a backward pass needs, and recompute them where they would not fit on the device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def count_saved_bytes(compute_loss: Callable[[], Tensor]) -> int:
    """Return the size of the storages that autograd saves for the backward pass while `compute_loss` runs."""
    storages: dict[int, torch.UntypedStorage] = {}

    def record_storage(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            storages[id(tensor.untyped_storage())] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        compute_loss()
    return sum(storage.nbytes() for storage in storages.values())


@contextmanager
def preserve_buffers(module: nn.Module) -> Iterator[None]:
    """Give `module` copies of its buffers within the block, so that its running statistics do not change."""
    originals = [(owner, *item) for owner in module.modules() for item in owner.named_buffers(recurse=False)]
    for owner, name, buffer in originals:
        setattr(owner, name, buffer.clone())
    try:
        yield
    finally:
        for owner, name, buffer in originals:
            setattr(owner, name, buffer)


def enable_recomputation(module: nn.Module) -> None:
    """Make `module` save only its input, and run again in the backward pass (activation checkpointing).

    The whole batch still passes through it at once, so batch statistics, random numbers and gradients are unchanged.
    """
    module.forward = partial(_run_with_checkpoint, module)


def _run_with_checkpoint(module: nn.Module, *inputs: Tensor) -> Any:
    forward = partial(type(module).forward, module)
    if not torch.is_grad_enabled():
        return forward(*inputs)
    return checkpoint(
        forward, *inputs, use_reentrant=False, context_fn=lambda: (nullcontext(), preserve_buffers(module))
    )
