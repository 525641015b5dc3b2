"""Build a recipe's optimizer, and save and restore a training in progress."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from uavbench.models.network import Network
from uavbench.models.recipe import Training
from uavbench.models.state import decode_state, encode_state
from uavbench.models.weights import read_arrays, write_arrays

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": torch.optim.SGD,
}

History = list[dict[str, Any]]
State = dict[str, Any]  # tensors, and what any `get_extra_state` returns


def build_optimizer(network: Network, settings: Training) -> torch.optim.Optimizer:
    """Return the optimizer that `settings` name."""
    parameters, exempt = list(network.parameters()), set(network.undecayed())
    groups = [
        {"params": [tensor for tensor in parameters if (tensor in exempt) == is_exempt], "weight_decay": decay}
        for is_exempt, decay in ((False, settings.weight_decay), (True, 0.0))
    ]
    options = {"momentum": settings.momentum} if settings.optimiser == "sgd" else {}
    return OPTIMIZERS[settings.optimiser](groups, lr=settings.learning_rate, foreach=True, **options)


def write_checkpoint(
    path: Path, network: Network, optimizer: torch.optim.Optimizer, history: History, best_state: State
) -> None:
    """Write all that `read_checkpoint` needs to continue after the epochs in `history`."""
    sections = {"now": network.state_dict(), "best": best_state, **optimizer.state_dict()["state"]}
    state = {f"{section}/{name}": value for section, values in sections.items() for name, value in values.items()}
    write_arrays(path, encode_state(state, as_tensors=True), json.dumps(history))


def read_checkpoint(path: Path, network: Network, optimizer: torch.optim.Optimizer) -> tuple[History, State]:
    """Restore `network` and `optimizer` from `path` if it exists, and return the history and the best weights."""
    if not path.exists():
        return [], {}
    arrays, history = read_arrays(path)
    sections: dict[str, State] = {}
    for key, value in decode_state(arrays, as_tensors=True).items():
        section, _, name = key.partition("/")
        sections.setdefault(section, {})[name] = value
    network.load_state_dict(sections.pop("now"))
    best_state = sections.pop("best")
    moments = {int(index): tensors for index, tensors in sections.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    return json.loads(history), best_state
