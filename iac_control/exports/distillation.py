"""A small network that approximates a QP's optimal value as a function of the QP's data.

Each solve gives the value and, by the envelope theorem, its gradient. The gradients select the
few directions of the data that the value depends on (an active subspace; Constantine, 2015), and
the network is fitted to both values and gradients (Sobolev training; Czarnecki et al., 2017).
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from iac_control.errors import ExportError
from iac_control.exports.onnx_graph import Graph, Node
from iac_control.learn.chunks import in_chunks
from iac_control.plant.layout import Situation
from iac_control.qp.batches import Batches
from iac_control.qp.matrices import QP

_MIN_SAMPLE_COUNT = 20
_MAX_FEATURE_COUNT, _HIDDEN_SIZE = 16, 64
_STEP_COUNT, _BATCH_SIZE, _LEARNING_RATE = 800, 128, 0.02
_GRADIENT_LOSS_WEIGHT, _HUBER_THRESHOLD = 0.2, 0.05
_OUTLIER_RATIO = 10.0  # times the median gradient norm
_RANK_TOLERANCE = 1e-6
_DOMAIN_MARGIN = 1.5  # times a feature's largest magnitude in the training samples


@dataclass(frozen=True)
class ValueNetwork:
    """value = constant + centred @ linear + layers(centred @ projection), in the QP's units.

    Here `centred` is the data minus `data_mean`, and `constant` is the objective's constant.
    """

    data_mean: np.ndarray
    linear: np.ndarray
    projection: np.ndarray
    feature_limits: np.ndarray
    layers: list[tuple[np.ndarray, np.ndarray]]
    """The weights and biases of each layer, with SiLU activations between layers."""

    def build_value(self, graph: Graph, qp: QP, data: Node) -> tuple[Node, Node]:
        """Add the value in plant units, and a residual, to `graph`; each is (batch, 1).

        The residual is positive if `data` violates a constraint that has no decision variable,
        or lies outside the domain of the training samples.
        """
        centred = data - self.data_mean
        hidden = features = centred @ self.projection
        for weights, biases in self.layers[:-1]:
            hidden = hidden @ weights + biases
            hidden = hidden * (graph.call("tanh", hidden * 0.5) + 1.0) * 0.5
        weights, biases = self.layers[-1]
        value = hidden @ weights + biases + centred @ self.linear[:, None]
        value += graph.take(data, np.array([qp.constant]))
        violations = [graph.call("abs", features) / self.feature_limits - 1.0]
        if len(columns := np.r_[qp.settled]):
            violations.append(graph.take(data, columns))
        residual = graph.largest(graph.op("Max", graph.concat(violations), 0.0))
        return value * qp.cost_scale, residual


def distil_value(qp: QP, situations: Situation, parameters: np.ndarray) -> ValueNetwork:
    """Fit a network to the optimal value of `qp` in `situations`, at the vector `parameters`."""
    data, values, gradients = _drop_outliers(*_solve_samples(qp, situations, parameters))
    data_mean, linear = data.mean(axis=0), gradients.mean(axis=0)
    centred, gradients = data - data_mean, gradients - linear
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        projection, feature_gradients = _find_active_subspace(centred, gradients)
        features = centred @ projection
        layers = _fit_layers(features, values - centred @ linear, feature_gradients)
    feature_limits = _DOMAIN_MARGIN * np.maximum(np.abs(features).max(axis=0), 1.0)
    return ValueNetwork(data_mean, linear, projection, feature_limits, layers)


def _solve_samples(qp: QP, situations: Situation, parameters: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the data, the value and its gradient, without the objective's constant, if solved."""
    solver = Batches(qp)

    def solve_chunk(rows: slice) -> tuple[np.ndarray, ...]:
        chunk = situations[rows]
        data = qp.data(chunk, np.tile(parameters, (len(chunk), 1)))
        batch = solver.solve(data)
        gradients = qp.envelope(batch.x, batch.multipliers)
        gradients[:, qp.constant] = 0.0
        return data, qp.objective(data, batch.x) - data[:, qp.constant], gradients, batch.solved

    *arrays, solved = in_chunks(solve_chunk, len(situations), qp.width)
    if solved.sum() < _MIN_SAMPLE_COUNT:
        raise ExportError(
            f"the trained critic has a value in {solved.sum()} of {len(solved)} samples, "
            f"and distillation needs {_MIN_SAMPLE_COUNT}"
        )
    return tuple(array[solved] for array in arrays)


def _drop_outliers(
    data: np.ndarray, values: np.ndarray, gradients: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Drop the samples with the steepest gradients, and zero the gradients in constant columns.

    The penalty on a violated state limit is so steep that it would dominate the fit.
    """
    gradients = gradients * (np.ptp(data, axis=0) > 0)
    norms = np.linalg.norm(gradients @ (data - data.mean(axis=0)).T, axis=1)
    is_inlier = norms <= _OUTLIER_RATIO * np.median(norms)
    return data[is_inlier], values[is_inlier], gradients[is_inlier]


def _find_active_subspace(
    centred: np.ndarray, gradients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the projection onto unit-variance features, and `gradients` in those features."""
    changes = torch.from_numpy(gradients @ centred.T / np.sqrt(len(centred)))
    rank = min(_MAX_FEATURE_COUNT, len(centred))
    left, singular, _ = (factor.numpy() for factor in torch.svd_lowrank(changes, rank, niter=4))
    # An affine value has no such direction. Its projection is zero.
    inverse = np.divide(
        1, singular, where=singular > _RANK_TOLERANCE * singular[0], out=0 * singular
    )
    return gradients.T @ left * inverse, left * singular


def _fit_layers(
    features: np.ndarray, values: np.ndarray, gradients: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Fit a multilayer perceptron of `features` to `values` and their `gradients`."""
    offset, scale = values.mean(), values.std()
    inputs, targets, target_gradients = (
        torch.tensor(array, dtype=torch.float32)
        for array in (features, (values - offset) / (scale or 1.0), gradients / (scale or 1.0))
    )
    layers = [
        torch.nn.Linear(features.shape[1], _HIDDEN_SIZE),
        torch.nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE),
        torch.nn.Linear(_HIDDEN_SIZE, 1),
    ]
    network = torch.nn.Sequential(layers[0], torch.nn.SiLU(), layers[1], torch.nn.SiLU(), layers[2])
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, _STEP_COUNT)
    for rows in torch.randint(len(inputs), (_STEP_COUNT, _BATCH_SIZE)):
        batch = inputs[rows].requires_grad_()
        outputs = network(batch)[:, 0]
        (jacobian,) = torch.autograd.grad(outputs.sum(), batch, create_graph=True)
        errors = outputs - targets[rows], jacobian - target_gradients[rows]
        value_loss, gradient_loss = (
            functional.huber_loss(error, torch.zeros_like(error), "sum", _HUBER_THRESHOLD)
            for error in errors
        )
        optimizer.zero_grad()
        (value_loss + _GRADIENT_LOSS_WEIGHT * gradient_loss).backward()
        optimizer.step()
        schedule.step()
    *hidden_layers, (weights, biases) = (
        (layer.weight.detach().double().numpy().T, layer.bias.detach().double().numpy())
        for layer in layers
    )
    return [*hidden_layers, (weights * scale, biases * scale + offset)]
