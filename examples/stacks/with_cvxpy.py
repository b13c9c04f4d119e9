"""The waterworks' MPC in CVXPY: python with_cvxpy.py BUNDLE"""

import sys

import cvxpy as cp
import numpy as np

from iac_control import load_parameters

N, B, E = 8, np.array([[0.03, -0.03], [0, 0.02]]), np.array([0, -0.02])


def first_move(learned, time, level_now, flow_before, demand):
    price, target = cp.Parameter(N, name="price"), cp.Parameter(2, name="target")
    P = cp.Parameter((2, 2), name="P")
    level, flow, miss = cp.Variable((N + 1, 2)), cp.Variable((N, 2)), cp.Variable(2)

    cost = cp.sum_squares(P @ miss)
    rules = [level[0] == level_now, miss == level[N] - target, flow >= 0, flow <= 40]
    for k in range(N):
        ridge = learned["flow_ridge"] @ cp.square(flow[k] - learned["flow_ridge_centre"])
        stage = price[k] * cp.sum(flow[k]) + 0.002 * cp.sum_squares(flow[k])
        beyond = cp.pos(1 - level[k + 1]) + cp.pos(level[k + 1] - np.array([4, 6]))
        cost += 0.98**k * (stage + ridge) + learned["level_limit_price"] @ beyond
        rules += [
            level[k + 1] == level[k] + B @ flow[k] + E * demand[k],
            cp.abs(flow[k] - (flow[k - 1] if k else np.array(flow_before))) <= 15,
        ]
    problem = cp.Problem(cp.Minimize(cost), rules)

    learned.apply(problem, time=time)
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-12, tol_feas=1e-11)
    if problem.status != cp.OPTIMAL:
        raise RuntimeError(f"no optimum: {problem.status}")
    return flow.value[0].tolist()


if __name__ == "__main__":
    learned = load_parameters(sys.argv[1])
    print(first_move(learned, "2025-03-17T05:00", [2.0, 3.0], [15.0, 15.0], [14.0] * 8))
