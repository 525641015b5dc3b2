"""Convert a model's state to and from the arrays that safetensors can hold. Nothing is pickled.

An array of a dtype that safetensors and NumPy share is stored under its own name. Any other value is stored as
`NAME#json`, a tree of `[type, content]` nodes, with the bytes of its arrays in `NAME#0`, `NAME#1` and so on.
"""

import json
import sys
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from uavbench.errors import UavbenchError

TREE_SUFFIX = "#json"
NATIVE_DTYPES = {"bool", "float16", "float32", "float64", "complex64"} | {
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, bytes)}
MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}


def encode_state(state: Mapping[str, Any], as_tensors: bool = False) -> dict[str, np.ndarray]:
    """Return a copy of `state` as arrays.

    Args:
        state: Tensors, arrays, numbers, strings and None, in any nesting of the built-in containers.
        as_tensors: Whether the values stored under their own names are tensors, and not NumPy arrays.

    Raises:
        UavbenchError: If a value has any other type.
    """
    arrays: dict[str, np.ndarray] = {}
    for name, value in state.items():
        is_native = _is_dense_tensor(value) if as_tensors else isinstance(value, np.ndarray)
        if is_native and _get_dtype_name(value) in NATIVE_DTYPES:
            arrays[name] = (value.numpy(force=True) if as_tensors else value).copy()
            continue
        buffers: list[np.ndarray] = []
        tree = json.dumps(_encode_value(value, name, buffers)).encode()
        arrays[name + TREE_SUFFIX] = np.frombuffer(tree, np.uint8)
        arrays |= {f"{name}#{index}": buffer for index, buffer in enumerate(buffers)}
    return arrays


def decode_state(arrays: Mapping[str, np.ndarray], as_tensors: bool = False) -> dict[str, Any]:
    """Return the state that `encode_state` was given, with its tensors on the CPU."""
    state: dict[str, Any] = {}
    for key, array in arrays.items():
        name = key.rpartition("#")[0]
        if key.endswith(TREE_SUFFIX):
            state[name] = _decode_value(json.loads(array.tobytes()), name, arrays)
        elif name + TREE_SUFFIX not in arrays:
            state[key] = sys.modules["torch"].from_numpy(array) if as_tensors else array
    return state


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_dense_tensor(value: Any) -> bool:
    return _is_tensor(value) and value.layout == sys.modules["torch"].strided and not value.is_quantized


def _get_dtype_name(value: Any) -> str:
    return str(value.dtype).removeprefix("torch.")


def _encode_value(value: Any, name: str, buffers: list[np.ndarray]) -> list[Any]:
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return ["scalar", value]
    if kind is complex:
        return ["complex", [value.real, value.imag]]
    if kind in SEQUENCES.values():
        return [kind.__name__, [_encode_value(item, name, buffers) for item in value]]
    if kind in MAPPINGS.values():
        return [kind.__name__, [_encode_value(item, name, buffers) for item in value.items()]]
    if _is_dense_tensor(value):
        flat = value.detach().cpu().resolve_conj().resolve_neg().flatten()
        buffers.append(flat.new_empty(flat.shape).copy_(flat).view(sys.modules["torch"].uint8).numpy())
        return ["tensor", [len(buffers) - 1, _get_dtype_name(value), list(value.shape)]]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OVT":
        buffers.append(np.frombuffer(value.tobytes(), np.uint8))
        return ["item" if np.isscalar(value) else "array", [len(buffers) - 1, value.dtype.str, list(value.shape)]]
    raise UavbenchError(
        f"The model's state {name!r} holds a {kind.__name__} that cannot be saved. Use dense tensors, arrays of "
        "numbers or text, numbers, strings and None, in dicts, lists, tuples or sets."
    )


def _decode_value(node: list[Any], name: str, arrays: Mapping[str, np.ndarray]) -> Any:
    kind, content = node
    if kind == "scalar":
        return content
    if kind == "complex":
        return complex(*content)
    if kind in SEQUENCES:
        return SEQUENCES[kind](_decode_value(item, name, arrays) for item in content)
    if kind in MAPPINGS:
        return MAPPINGS[kind](dict(_decode_value(item, name, arrays) for item in content))
    index, dtype, shape = content
    buffer = arrays[f"{name}#{index}"].copy()
    if kind == "tensor":
        import torch

        tensor = torch.empty(shape, dtype=getattr(torch, dtype))
        tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(buffer))
        return tensor
    array = buffer.view(dtype).reshape(shape)
    return array if kind == "array" else array[()]
