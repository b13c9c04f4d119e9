"""The waterworks' MPC in CasADi's Opti: python with_casadi.py BUNDLE"""

import sys

import casadi as ca

from iac_control import load_parameters

N, B, E = 8, ca.DM([[0.03, -0.03], [0, 0.02]]), ca.DM([0, -0.02])


def first_move(learned, time, level_now, flow_before, demand):
    opti = ca.Opti()
    price, target, P = opti.parameter(1, N), opti.parameter(2), opti.parameter(2, 2)
    ridge, centre, fine = opti.parameter(2), opti.parameter(2), opti.parameter(2)
    level, flow, beyond = opti.variable(2, N + 1), opti.variable(2, N), opti.variable(2, N)

    cost = ca.sumsqr(P @ (level[:, N] - target))
    opti.subject_to(level[:, 0] == ca.DM(level_now))
    for k in range(N):
        u, x, over = flow[:, k], level[:, k + 1], beyond[:, k]
        stage = price[k] * ca.sum1(u) + 0.002 * ca.sumsqr(u) + ca.dot(ridge, (u - centre) ** 2)
        cost += 0.98**k * stage + ca.dot(fine, over)
        opti.subject_to(x == level[:, k] + B @ u + E * demand[k])
        opti.subject_to([over >= 0, x + over >= 1, x - over <= ca.DM([4, 6])])
        opti.subject_to(opti.bounded(0, u, 40))
        opti.subject_to(opti.bounded(-15, u - (flow[:, k - 1] if k else ca.DM(flow_before)), 15))
    opti.minimize(cost)
    options = {"tol": 1e-11, "bound_relax_factor": 0, "print_level": 0, "sb": "yes"}
    opti.solver("ipopt", {"print_time": False}, options)

    # Opti numbers its parameters, so the name map holds the objects themselves.
    weights = {"flow_ridge": ridge, "flow_ridge_centre": centre, "level_limit_price": fine}
    learned.apply(opti, {"price": price, "target": target, "P": P, **weights}, time=time)
    return opti.solve().value(flow[:, 0]).tolist()


if __name__ == "__main__":
    learned = load_parameters(sys.argv[1])
    print(first_move(learned, "2025-03-17T05:00", [2.0, 3.0], [15.0, 15.0], [14.0] * 8))
