"""The waterworks' MPC in GEKKO, solved on this computer: python with_gekko.py BUNDLE"""

import sys

import numpy as np
from gekko import GEKKO

from iac_control import load_parameters

N, B, E = 8, np.array([[0.03, -0.03], [0, 0.02]]), np.array([0, -0.02])


def first_move(learned, time, level_now, flow_before, demand):
    m = GEKKO(remote=False)
    m.price, m.target, m.P = (m.Array(m.Param, shape) for shape in (N, 2, (2, 2)))
    m.flow_ridge, m.flow_ridge_centre, m.level_limit_price = m.Array(m.Param, (3, 2))
    flow, beyond = m.Array(m.Var, (N, 2), lb=0, ub=40), m.Array(m.Var, (N, 2), lb=0)
    change, level = m.Array(m.Var, (N, 2), lb=-15, ub=15), m.Array(m.Var, (N, 2))

    for k, i in np.ndindex(N, 2):
        u, x, over = flow[k, i], level[k, i], beyond[k, i]
        last_level, last_flow = (level[k - 1], flow[k - 1]) if k else (level_now, flow_before)
        m.Equation(x == last_level[i] + B[i] @ flow[k] + E[i] * demand[k])
        m.Equations([change[k, i] == u - last_flow[i], x + over >= 1, x - over <= (4, 6)[i]])
        ridge = m.flow_ridge[i] * (u - m.flow_ridge_centre[i]) ** 2
        m.Minimize(0.98**k * (m.price[k] * u + 0.002 * u**2 + ridge))
        m.Minimize(m.level_limit_price[i] * over)
    for row in m.P @ (level[-1] - m.target):
        m.Minimize(row**2)
    m.options.IMODE, m.options.SOLVER, m.options.OTOL, m.options.RTOL = 3, 1, 1e-12, 1e-12

    learned.apply(m, time=time)
    try:
        m.solve(disp=False)
    finally:
        m.cleanup()
    return [variable.value[0] for variable in flow[0]]


if __name__ == "__main__":
    learned = load_parameters(sys.argv[1])
    print(first_move(learned, "2025-03-17T05:00", [2.0, 3.0], [15.0, 15.0], [14.0] * 8))
