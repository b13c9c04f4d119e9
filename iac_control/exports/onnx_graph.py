"""The ONNX backend: running a computation on it records the computation as a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from scipy import sparse

from iac_control.plant.backend import Backend

_OPERATORS = {
    "group": "Identity",
    "maximum": "Max",
    "minimum": "Min",
    "power": "Pow",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "equal": "Equal",
}


@dataclass(frozen=True)
class Node:
    """A float64 tensor of the graph."""

    graph: Graph
    name: str
    __array_ufunc__ = None

    def __add__(self, other: Any) -> Node:
        return self.graph.op("Add", self, other)

    def __sub__(self, other: Any) -> Node:
        return self.graph.op("Sub", self, other)

    def __mul__(self, other: Any) -> Node:
        return self.graph.op("Mul", self, other)

    def __truediv__(self, other: Any) -> Node:
        return self.graph.op("Div", self, other)

    def __matmul__(self, other: Any) -> Node:
        return self.graph.op("MatMul", self, other)


def declare(
    name: str, shape: Sequence[Any] | None, kind: int = TensorProto.DOUBLE
) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, shape)


class Graph(Backend):
    """Batches are flat here: (batch, columns). Constants stay NumPy arrays until they are used."""

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: dict[tuple[Any, ...], TensorProto] = {}
        self._names = (f"/{number}" for number in count())  # no plant's name has a slash

    def op(self, kind: str, *inputs: Any, name: str | None = None, **attributes: Any) -> Node:
        name = name or next(self._names)
        self._nodes.append(
            helper.make_node(kind, list(map(self._name, inputs)), [name], **attributes)
        )
        return Node(self, name)

    def _name(self, value: Any) -> str:
        if isinstance(value, Node):
            return value.name
        array = value if isinstance(value, np.ndarray) else np.array(value, dtype=float)
        key = (array.shape, array.dtype, array.tobytes())
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, next(self._names))
        return self._constants[key].name

    def loop(
        self, limit: int, start: Sequence[Node], body: Callable[..., tuple[Node, Sequence[Node]]]
    ) -> list[Node]:
        """Repeat `body(*values) -> (go_on, values)` up to `limit` times."""
        outer, self._nodes = self._nodes, []
        turn, going, *carried = (next(self._names) for _ in range(2 + len(start)))
        go_on, after = body(*(Node(self, name) for name in carried))
        go_on, *after = (self.op("Identity", node) for node in (go_on, *after))
        matrix = [None, None]
        graph = helper.make_graph(
            self._nodes,
            "iterations",
            [declare(turn, [], TensorProto.INT64), declare(going, [], TensorProto.BOOL)]
            + [declare(name, matrix) for name in carried],
            [declare(go_on.name, [], TensorProto.BOOL)] + [declare(n.name, matrix) for n in after],
        )
        self._nodes, results = outer, [next(self._names) for _ in start]
        inputs = map(self._name, [np.array(limit, dtype=np.int64), np.array(True), *start])
        self._nodes.append(helper.make_node("Loop", list(inputs), results, body=graph))
        return [Node(self, name) for name in results]

    def finish(self, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> GraphProto:
        return helper.make_graph(
            self._nodes, "critic", inputs, outputs, list(self._constants.values())
        )

    def total(self, rows: Node) -> Node:
        return self.op("ReduceSum", rows, np.array([1]))

    def largest(self, rows: Node) -> Node:
        """The largest magnitude in each row."""
        return self.op("ReduceMax", self.op("Abs", rows), np.array([1]))

    def filled(self, like: Node, columns: int, value: float) -> Node:
        shape = self.op("Concat", self.op("Shape", like, end=1), np.array([columns]), axis=0)
        return self.op("Expand", value, shape)

    def ones(self, like: Node) -> Node:
        return self.filled(like, 1, 1.0)

    def flat(self, batch: Node) -> Node:
        return self.op("Flatten", batch)

    def concat(self, parts: Sequence[Node]) -> Node:
        return self.op("Concat", *parts, axis=1)

    def take(self, rows: Node, columns: np.ndarray) -> Node:
        return self.op("Gather", rows, columns.astype(np.int64), axis=1)

    def take_each(self, rows: Node, columns: Node) -> Node:
        return self.op(
            "GatherElements", rows, self.op("Cast", columns, to=TensorProto.INT64), axis=1
        )

    def linear(self, rows: Node, matrix: sparse.csr_array) -> Node:
        entries = matrix.tocoo()
        zeros = self.filled(rows, matrix.shape[0], 0.0)
        if not entries.nnz:
            return zeros
        terms = self.take(rows, entries.col) * entries.data
        places = self.op("Expand", entries.row.astype(np.int64), self.op("Shape", terms))
        return self.op("ScatterElements", zeros, places, terms, axis=1, reduction="add")

    def call(self, function: str, *arguments: Node) -> Node:
        match function, arguments:
            case "square", [a]:
                return a * a
            case "cos", [a]:  # onnxruntime's own is for float32 only in many builds
                return self.op("Sin", a + np.pi / 2)
            case "where", [condition, then, otherwise]:
                return self.op("Where", self.op("Equal", condition, 0.0), otherwise, then)
            case "less" | "less_equal" | "equal", _:
                test = self.op(_OPERATORS[function], *arguments)
                return self.op("Cast", test, to=TensorProto.DOUBLE)
        return self.op(_OPERATORS.get(function, function.capitalize()), *arguments)
