"""`critic.onnx`: the trained critic, self-contained, in plant units and the plant file's names."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from onnx import helper

from iac_control.exports.onnx_graph import Graph, Node, declare
from iac_control.learn.critic import Critic, CriticWeights, warped
from iac_control.plant.design import Design
from iac_control.plant.inputs import blank, inputs_of, unused
from iac_control.plant.layout import Situation
from iac_control.plant.spec import spans
from iac_control.qp.matrices import QP
from iac_control.store.bundle import CriticPorts, Port

ValueBuilder = Callable[[Graph, QP, Node], tuple[Node, Node]]
"""Adds a QP's optimal value and a residual to a graph, given the QP's data."""

_OPSET, _IR_VERSION = 18, 8
_OUTPUTS = {
    "cost_to_go": "the discounted cost from now on, if these actions are applied",
    "value": "the same with the best actions",
    "advantage": "cost_to_go - value: what these actions cost over the best",
    "residual": "above 0.001, the actions break a hard rule or the figures are unreliable",
}


def critic_ports(design: Design) -> CriticPorts:
    plant = design.plant
    units = {name: variable.unit for name, variable in plant.variables.items()} | {"clock": "s"}
    inputs = [
        Port(name=entry.name, role=entry.role, shape=list(entry.shape), unit=units[entry.variable])
        for entry in inputs_of(design)
    ] + [
        Port(name=name, role="action", shape=[action.width], unit=action.unit)
        for name, action in plant.actions.items()
    ]
    taken = {port.name for port in inputs}
    outputs = [
        Port(name=unused(name, taken), role=role, shape=[]) for name, role in _OUTPUTS.items()
    ]
    return CriticPorts(inputs=inputs, outputs=outputs)


def critic_model(
    critic: Critic, weights: CriticWeights, ports: CriticPorts, builders: Sequence[ValueBuilder]
) -> bytes:
    """Serialise the critic. `builders` give the MPC's value with the action fixed, then free."""
    graph = Graph()
    acted = _situation(graph, critic.design, ports)
    parameters = graph.ones(acted.states) * weights.parameters
    state_only = critic.features(acted, None, graph) @ weights.terms[:, None]
    costs, residuals = [], []
    for qp, build_value in zip((critic.pinned.qp, critic.free.qp), builders, strict=True):
        value, residual = build_value(graph, qp, qp.data(acted, parameters, graph))
        costs.append(warped(weights.warp, value, graph) + state_only)
        residuals.append(residual)
    results = [*costs, costs[0] - costs[1], graph.op("Max", *residuals)]
    for port, result in zip(ports.outputs, results, strict=True):
        graph.op("Squeeze", result, np.array([1]), name=port.name)
    inputs, outputs = (
        [declare(port.name, ["batch", *port.shape]) for port in side]
        for side in (ports.inputs, ports.outputs)
    )
    model = helper.make_model(
        graph.finish(inputs, outputs),
        producer_name="iac-control",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    return model.SerializeToString()


def _situation(graph: Graph, design: Design, ports: CriticPorts) -> Situation:
    """Gather the named inputs into a situation that holds the present moves."""
    places = blank(design, 1)
    places = replace(places, moves=np.concatenate([places.moves, places.moves[:, :1]], axis=1))
    targets = [entry.of(places) for entry in inputs_of(design)]
    targets += [places.moves[:, -1, columns] for columns in spans(design.plant.actions).values()]
    filled = 1  # column 0 is a zero, for whatever no input supplies
    for target in targets:
        target[...] = np.arange(filled, filled := filled + target.size).reshape(target.shape)
    inputs = [graph.flat(Node(graph, port.name)) for port in ports.inputs]
    row = graph.concat([graph.filled(inputs[0], 1, 0.0), *inputs])
    return places.map(lambda columns: graph.take(row, columns.ravel()) if columns.size else None)
