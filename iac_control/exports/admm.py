"""A QP's optimal value as ONNX: a loop of ADMM steps, each sample with its own step size.

Plain ADMM circles for ever on a linear program. So each step is reflected and drawn towards an
anchor (Halpern's iteration), and anchor and step size are renewed together once it has made
enough progress, as in HPR-LP (Chen et al., 2024).
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from iac_control.exports.onnx_graph import Graph, Node
from iac_control.exports.splitting import Splitting
from iac_control.qp.matrices import QP

_STEPS, _ROUNDS = 20, 500  # a restart and the end are decided once a round
_TOLERANCE = 1e-4
_VALUE_TOLERANCE = 1e-3  # in cost scales: the primal residual times the largest linear cost
_MAX_OPERATION_COUNT = 1e9  # multiplications in one solve of one sample
_ENOUGH, _STALLED = 0.2, 0.6  # shares of the gap at the last restart
_OVERDUE = 0.2  # of all steps so far
_TINY = 1e-14


class _Point(NamedTuple):
    """The plan in the null space, its copy within the limits, and the copy's multipliers."""

    u: Node
    z: Node
    y: Node


class _Course(NamedTuple):
    """What has happened since the last restart, at which the copy was z and its multipliers y."""

    z: Node
    y: Node
    rho: Node
    steps: Node
    first_gap: Node
    last_gap: Node
    joined: Node
    """z + y / rho, as it is now."""


def optimal_value(graph: Graph, qp: QP, data: Node) -> tuple[Node, Node]:
    """The value in plant units, and how far its plan is from feasible and optimal: (batch, 1)."""
    return _Admm(graph, qp, data).solve()


def get_round_limit(qp: QP) -> int:
    """Return how many rounds of ADMM steps on `qp` fit within `_MAX_OPERATION_COUNT`."""
    free_count = qp.size - qp.equalities + len(qp.rows.rows) + 1
    bounded_count = np.count_nonzero(np.isfinite(qp.lower) | np.isfinite(qp.upper))
    row_count = qp.height - qp.equalities + bounded_count + len(qp.hessian.rows)
    row_count += 2 * len(qp.rows.rows) + 1
    return int(min(_ROUNDS, _MAX_OPERATION_COUNT / (2 * _STEPS * row_count * free_count)))


class _Admm:
    def __init__(self, graph: Graph, qp: QP, data: Node) -> None:
        self.graph, self.qp, self.data = graph, qp, data
        self.split = split = Splitting.of(qp)
        self.reach = split.copies @ split.basis
        count, inequalities = len(split.row_scale), qp.rows.fixed.shape[0] - qp.equalities
        rhs = np.r_[qp.rhs]
        self.linear = self._placed(np.r_[qp.linear], np.arange(qp.size), split.size)
        self.primal_weight = graph.largest(self.linear) * (_TOLERANCE / _VALUE_TOLERANCE)
        self.rhs = graph.take(data, rhs[: qp.equalities])
        self.start = self.rhs @ split.particular.T
        self.slope = (graph.linear(self.start, split.hessian) + self.linear) @ split.basis
        self.offset = graph.linear(self.start, split.copies)
        upper = np.r_[np.zeros(inequalities), split.upper[inequalities:]]
        self.upper = (
            self._placed(rhs[qp.equalities :], np.arange(inequalities), count) * split.row_scale
            + upper
        )
        weighted = inequalities + np.searchsorted(split.single, qp.hessian.rows)
        self.weight = self._placed(np.r_[qp.hessian.part], weighted, count) / split.row_scale**2
        self.pairs = self._pairs() if qp.rows.varies else None

    def _placed(self, columns: np.ndarray, places: np.ndarray, size: int) -> Node:
        """Some columns of the data, spread over a row of zeros."""
        shape = (size, self.qp.settled.stop)
        return self.graph.linear(
            self.data, sparse.csr_array((np.ones(len(places)), (places, columns)), shape)
        )

    def _pairs(self) -> tuple[Node, Node, np.ndarray]:
        """The projection of each pair (x, t) on its line t = a x: own share, partner's, partner."""
        graph, scale, pairs = self.graph, self.split.row_scale, len(self.qp.rows.rows)
        others, first, second = np.split(
            np.arange(len(scale)), [len(scale) - 2 * pairs, len(scale) - pairs]
        )
        slope = graph.take(self.data, np.r_[self.qp.rows.part]) * (scale[second] / scale[first])
        share = graph.call("reciprocal", slope * slope + 1.0)
        own = graph.concat([graph.filled(slope, len(others), 1.0), share, slope * slope * share])
        cross = graph.concat([graph.filled(slope, len(others), 0.0), slope * share, slope * share])
        return own, cross, np.r_[others, second, first]

    def solve(self) -> tuple[Node, Node]:
        graph, split, qp = self.graph, self.split, self.qp
        one, z = graph.ones(self.data), self._project(self.offset, graph.ones(self.data))
        course = _Course(z, z * 0.0, one, one * 0.0, one * 1e30, one * 1e30, z)
        start = [one, one * 0.0, self.slope * 0.0, z, z, *course]
        residual, _, u, z, y, *_ = graph.loop(get_round_limit(qp), start, self._round)
        x = self.start + u @ split.basis.T
        cost = graph.total((graph.linear(x, split.hessian) * 0.5 + self.linear) * x)
        # The Lagrangian, whose error is of second order in the residuals.
        cost += graph.total(self.weight * z * z * 0.5 + y * (graph.linear(x, split.copies) - z))
        cost += graph.take(self.data, np.array([qp.constant]))
        misses = [residual, graph.linear(x, split.equalities) - self.rhs]
        if len(settled := np.r_[qp.settled]):
            misses.append(graph.op("Max", graph.take(self.data, settled), 0.0))
        return cost * qp.cost_scale, graph.largest(graph.concat(misses))

    def _round(self, _: Node, total: Node, *carried: Node) -> tuple[Node, list[Node]]:
        graph, curvature, course = self.graph, self.split.curvature, _Course(*carried[3:])
        rho, joined, steps = course.rho, course.joined, course.steps
        gain, anchor = rho / (rho * (1 - curvature) + curvature), course.z + course.y / rho
        push = self.slope / rho + self.offset @ self.reach
        for _step in range(_STEPS):
            z = self._project(joined, rho)
            u = ((z + z - joined) @ self.reach - push) * gain
            copy = u @ self.reach.T + self.offset
            plain, steps = joined + (gap := copy - z), steps + 1.0
            joined = (anchor + (plain + gap) * steps) / (steps + 1.0)
        z = self._project(plain, rho)
        point, total = _Point(u, z, (plain - z) * rho), total + float(_STEPS)
        dual = u * curvature + self.slope + point.y @ self.reach
        residual = graph.largest(graph.concat([copy - z, dual]))
        course = self._renewed(course._replace(steps=steps, joined=joined), point, gap, total)
        # A violation within the tolerance still changes the value if its penalty weight is large.
        value_error = graph.largest(copy - z) * self.primal_weight
        worst = graph.op("ReduceMax", graph.op("Max", residual, value_error), keepdims=0)
        return graph.op("Greater", worst, _TOLERANCE), [residual, total, *point, *course]

    def _renewed(self, course: _Course, point: _Point, gap: Node, total: Node) -> _Course:
        """Each sample restarts from `point` when its gap has shrunk, or has stopped shrinking."""
        op, gap = self.graph.op, self._length(gap)
        stalled = op(
            "And", op("Less", gap, course.first_gap * _STALLED), op("Less", course.last_gap, gap)
        )
        shrunk = op("Less", gap, course.first_gap * _ENOUGH)
        due = op("Or", op("Or", shrunk, stalled), op("Less", total * _OVERDUE, course.steps))
        balance = self._length(point.y - course.y) / self._length(point.z - course.z)
        rho = self._within(self.graph.call("sqrt", course.rho * balance), 1e-6, 1e6)
        first_gap = gap * self.graph.call("sqrt", course.rho / rho)
        fresh = point.z, point.y, rho, gap * 0.0, first_gap, gap, point.z + point.y / rho
        going = course._replace(last_gap=gap)
        return _Course(*(op("Where", due, a, b) for a, b in zip(fresh, going, strict=True)))

    def _length(self, rows: Node) -> Node:
        return self.graph.call("sqrt", self.graph.total(rows * rows)) + _TINY

    def _project(self, z: Node, rho: Node) -> Node:
        if self.qp.hessian.varies:
            z = z * (rho / (self.weight + rho))
        if self.pairs:
            own, cross, partner = self.pairs
            z = z * own + self.graph.take(z, partner) * cross
        return self._within(z, self.split.lower, self.upper)

    def _within(self, value: Node, lower: object, upper: object) -> Node:
        return self.graph.op("Min", self.graph.op("Max", value, lower), upper)
