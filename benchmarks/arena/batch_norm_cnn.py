"""A buyer's own model for the arena: a small CNN with BatchNorm, for images of 14 by 14."""

from torch import nn


def build(outputs):
    """The model, with random weights."""
    features = [nn.Conv2d(1, 8, 4, stride=2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*features, nn.Linear(8 * 6 * 6, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, outputs))
