"""Models as users write them."""

import random

import numpy as np
import torch
from sklearn.svm import SVC
from torch import nn


class RandomModule(nn.Module):
    """Draws from every kind of generator, in training and in prediction."""

    def __init__(self, channels, classes):
        super().__init__()
        self.body, self.head = nn.Conv1d(channels, 8, 16, stride=8), nn.Linear(8, classes)
        self.offset = np.random.rand() + random.random()
        self.generators = np.random.default_rng(), random.Random()

    def forward(self, x):
        noise = np.random.rand() + random.random() + torch.rand(())
        noise += sum(generator.random() for generator in self.generators)
        return self.head(self.body(x * noise + self.offset).relu().mean(dim=2))


pairwise_svc = SVC(decision_function_shape="ovo")
