"""The situations on which an ONNX critic is checked or distilled."""

from dataclasses import replace

import numpy as np

from iac_control.plant.backend import NUMPY
from iac_control.plant.design import Design
from iac_control.plant.layout import Situation
from iac_control.plant.spec import width

_MAX_ACTION_MIX = 0.5  # the largest fraction of an action that comes from an unrelated sample


def append_actions(design: Design, situations: Situation, actions: np.ndarray) -> Situation:
    """Append `actions`, of shape (batch, action_count), with zeros for auxiliary variables."""
    auxiliary = np.zeros((len(actions), width(design.plant.auxiliary)))
    return situations.after(NUMPY, np.hstack([actions, auxiliary]))


def augment_samples(samples: Situation, count: int, rng: np.random.Generator) -> Situation:
    """Return `samples`, which include their actions, followed by `count` synthetic ones.

    Each synthetic sample is a convex combination of two samples, so it satisfies the convex
    constraints that both satisfy. Half then take their signals from a third sample, and half
    shift their action, so that each input also varies independently of the others.
    """
    first, second, third, fourth = (
        samples[indices] for indices in rng.integers(len(samples), size=(4, count))
    )
    fractions = rng.uniform(0, 0.5, count)
    mixed = first.map(lambda a, b: a + np.einsum("b,b...->b...", fractions, b - a), second)
    swapped = rng.random(count) < 0.5
    mixed = replace(
        mixed,
        signals=np.where(swapped[:, None, None], third.signals, mixed.signals),
        clock=np.where(swapped[:, None], third.clock, first.clock),
    )
    action_mix = rng.uniform(0, _MAX_ACTION_MIX, (count, 1)) ** 2 * (rng.random((count, 1)) < 0.5)
    mixed.moves[:, -1] += action_mix * (fourth.moves[:, -1] - mixed.moves[:, -1])
    return samples.map(lambda *arrays: np.concatenate(arrays), mixed)
