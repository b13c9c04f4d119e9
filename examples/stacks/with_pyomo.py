"""The waterworks' MPC in Pyomo, under names and labels of its own: python with_pyomo.py BUNDLE"""

import sys

import pyomo.environ as pyo

from iac_control import load_parameters

TOP = {"cistern": 4, "tower": 6}
NAMES = {
    "price": "tariff",
    "target": "setpoint",
    "flow_ridge": "ridge",
    "flow_ridge_centre": "centre",
    "level_limit_price": "fine",
}


def build(level_now, flow_before, demand):
    m = pyo.ConcreteModel()
    m.hours = pyo.RangeSet(1, 8)
    m.tanks, m.pumps = pyo.Set(initialize=list(TOP)), pyo.Set(initialize=["pump", "booster"])
    m.tariff, m.P = pyo.Param(m.hours, mutable=True), pyo.Param(m.tanks, m.tanks, mutable=True)
    m.setpoint, m.fine = pyo.Param(m.tanks, mutable=True), pyo.Param(m.tanks, mutable=True)
    m.ridge, m.centre = pyo.Param(m.pumps, mutable=True), pyo.Param(m.pumps, mutable=True)
    m.flow = pyo.Var(m.hours, m.pumps, bounds=(0, 40))
    m.beyond = pyo.Var(m.hours, m.tanks, bounds=(0, None))
    m.rules = pyo.ConstraintList()

    level = dict(zip(m.tanks, level_now, strict=True))
    before, cost = dict(zip(m.pumps, flow_before, strict=True)), 0
    for h in m.hours:
        level["cistern"] = level["cistern"] + 0.03 * (m.flow[h, "pump"] - m.flow[h, "booster"])
        level["tower"] = level["tower"] + 0.02 * (m.flow[h, "booster"] - demand[h - 1])
        for p in m.pumps:
            flow = m.flow[h, p]
            m.rules.add((-15, flow - before[p], 15))
            ridge = m.ridge[p] * (flow - m.centre[p]) ** 2
            cost += 0.98 ** (h - 1) * (m.tariff[h] * flow + 0.002 * flow**2 + ridge)
            before[p] = flow
        for t in m.tanks:
            m.rules.add(level[t] + m.beyond[h, t] >= 1)
            m.rules.add(level[t] - m.beyond[h, t] <= TOP[t])
            cost += m.fine[t] * m.beyond[h, t]
    cost += sum(sum(m.P[i, t] * (level[t] - m.setpoint[t]) for t in m.tanks) ** 2 for i in m.tanks)
    m.cost = pyo.Objective(expr=cost)
    return m


def first_move(learned, time, level_now, flow_before, demand):
    m = build(level_now, flow_before, demand)
    learned.apply(m, NAMES, time=time)
    options = {"tol": 1e-11, "bound_relax_factor": 0}
    pyo.assert_optimal_termination(pyo.SolverFactory("ipopt").solve(m, options=options))
    return [m.flow[1, p].value for p in m.pumps]


if __name__ == "__main__":
    learned = load_parameters(sys.argv[1])
    print(first_move(learned, "2025-03-17T05:00", [2.0, 3.0], [15.0, 15.0], [14.0] * 8))
