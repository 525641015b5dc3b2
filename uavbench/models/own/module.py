"""A user's `torch.nn.Module` on our training loop, with cross-entropy and the largest logit as its score."""

import random

import numpy as np
import torch
from torch import Tensor

from uavbench.dsp import hashing
from uavbench.errors import UavbenchError
from uavbench.models.base import Task
from uavbench.models.network import Forward, Network
from uavbench.models.own.plain import construct
from uavbench.models.state import decode_state, encode_state


class Module(Network):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        assert task.recipe.code
        self.own = construct(task.recipe.code.load(), task)
        self.seed_own_generators(task.seed)
        with torch.no_grad():  # this also gives lazy layers their sizes
            found = self.eval()(torch.ones(2, task.channels, task.points))
        if found.logits.shape != (2, len(task.classes)) or found.features.ndim != 2:
            raise UavbenchError(
                f"{task.recipe.name} maps (2, {task.channels}, {task.points}) to {tuple(found.logits.shape)}. It must "
                f"return logits (2, {len(task.classes)}), or a tuple of them and features (2, any)."
            )
        self._require_restorable_state(task.recipe.name)

    def _require_restorable_state(self, name: str) -> None:
        """Save and load the state once, so that a failure comes before the training."""
        try:
            self.load_state_dict(decode_state(encode_state(self.state_dict(), as_tensors=True), as_tensors=True))
        except RuntimeError as error:
            raise UavbenchError(
                f"{name} cannot load its own state_dict. A module with `get_extra_state` needs `set_extra_state` "
                f"too. {error}"
            ) from error

    def seed_own_generators(self, seed: int) -> None:
        """Seed the generators in the modules' attributes, since a checkpoint does not hold their states."""
        attributes = [value for module in self.modules() for value in vars(module).values()]
        items = [item for value in attributes for item in (value if isinstance(value, list | tuple) else [value])]
        kinds = np.random.Generator, np.random.RandomState, random.Random, torch.Generator
        for index, generator in enumerate(item for item in items if isinstance(item, kinds)):
            generator_seed = hashing.key("generator", seed, index) % 2**32
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(generator_seed).state
            elif isinstance(generator, torch.Generator):
                generator.manual_seed(generator_seed)
            else:
                generator.seed(generator_seed)

    def forward(self, x: Tensor) -> Forward:
        found = self.own(x)
        return Forward(found, found) if isinstance(found, Tensor) else Forward(*found[:2])
