"""torch modes that make two devices' steps comparable, and that measure a step's memory on any device."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

RANDOM_FUNCTIONS = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
    *("bernoulli", "multinomial", "normal", "bernoulli_", "normal_", "uniform_"),
}


def disable_dropout(network: nn.Module) -> None:
    """Turn off the dropout that layers draw inside one operator, where `HostRandomness` cannot reach it."""
    for module in network.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
        elif isinstance(module, nn.RNNBase | nn.MultiheadAttention):
            module.dropout = 0


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Keep cuDNN from rounding float32 inputs to 10 bits, which would hide a small error."""
    backends: list[Any] = [getattr(torch.backends.cudnn, kind) for kind in ("conv", "rnn")]
    precisions = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, precisions):
            backend.fp32_precision = precision


class HostRandomness(TorchFunctionMode):
    """Draws random numbers with the CPU's generator, and skips dropout, so that every device sees the same."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if "dropout" in name and args:
            return args[0]
        if name not in RANDOM_FUNCTIONS:
            return func(*args, **kwargs)
        device = kwargs.pop("device", None) or next(
            (value.device for value in args if isinstance(value, Tensor)), "cpu"
        )
        drawn = func(*(value.cpu().contiguous() if isinstance(value, Tensor) else value for value in args), **kwargs)
        return args[0].copy_(drawn) if name.endswith("_") else drawn.to(device)


class PeakMemory(TorchDispatchMode):
    """Records in `peak_bytes` the largest total size of the tensors that operators have used and that still exist."""

    def __init__(self) -> None:
        super().__init__()
        self.peak_bytes = self._live_bytes = 0
        self._storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_dispatch__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for tensor in tree_leaves((args, result)):
            is_dense = isinstance(tensor, Tensor) and tensor.layout == torch.strided
            if is_dense and (storage := tensor.untyped_storage()) not in self._storages:
                self._storages.add(storage)
                self._live_bytes += storage.nbytes()
                weakref.finalize(storage, self._release, storage.nbytes())
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)
        return result

    def _release(self, byte_count: int) -> None:
        self._live_bytes -= byte_count
