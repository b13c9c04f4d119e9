"""The waterworks' MPC in do-mpc: python with_do_mpc.py BUNDLE"""

import sys

import casadi as ca
import do_mpc
import numpy as np

from iac_control import load_parameters

N, B, E = 8, ca.DM([[0.03, -0.03], [0, 0.02]]), ca.DM([0, -0.02])


def build_model():
    model = do_mpc.model.Model("discrete")
    level, _ = (model.set_variable("_x", name, 2) for name in ("level", "before"))
    flow, _ = (model.set_variable("_u", name, 2) for name in ("flow", "beyond"))
    draw, *_ = (model.set_variable("_tvp", name) for name in ("draw", "price", "weight"))
    for name in ("target", "flow_ridge", "flow_ridge_centre", "level_limit_price"):
        model.set_variable("_p", name, 2)
    model.set_variable("_p", "P", (2, 2))
    model.set_rhs("level", level + B @ flow + E * draw)
    model.set_rhs("before", flow)
    model.setup()
    return model


def build(demand):
    model = build_model()
    level, before = model.x["level"], model.x["before"]
    flow, beyond = model.u["flow"], model.u["beyond"]
    p, tvp = model.p, model.tvp
    after = level + B @ flow + E * tvp["draw"]

    mpc = do_mpc.controller.MPC(model)
    mpc.settings.n_horizon, mpc.settings.t_step = N, 1.0
    mpc.settings.supress_ipopt_output()
    mpc.settings.nlpsol_opts |= {"ipopt.tol": 1e-11, "ipopt.bound_relax_factor": 0}
    ridge = ca.dot(p["flow_ridge"], (flow - p["flow_ridge_centre"]) ** 2)
    stage = tvp["price"] * ca.sum1(flow) + 0.002 * ca.sumsqr(flow)
    mpc.set_objective(
        lterm=tvp["weight"] * (stage + ridge) + ca.dot(p["level_limit_price"], beyond),
        mterm=ca.sumsqr(p["P"] @ (level - p["target"])),
    )
    mpc.set_rterm(flow=0)
    mpc.bounds["lower", "_u", "flow"], mpc.bounds["upper", "_u", "flow"] = 0, 40
    mpc.bounds["lower", "_u", "beyond"] = 0
    mpc.set_nl_cons("rate", ca.vertcat(flow - before, before - flow), ub=15)
    mpc.set_nl_cons("limits", ca.vertcat(1 - after - beyond, after - beyond - ca.DM([4, 6])), ub=0)

    constant, varying = mpc.get_p_template(1), mpc.get_tvp_template()
    for k in range(N):
        varying["_tvp", k, "draw"], varying["_tvp", k, "weight"] = demand[k], 0.98**k
    mpc.set_p_fun(lambda _: constant)
    mpc.set_tvp_fun(lambda _: varying)
    mpc.setup()
    mpc.set_initial_guess()
    return mpc


def first_move(learned, time, level_now, flow_before, demand):
    mpc = build(demand)
    learned.apply(mpc, time=time)  # before every make_step
    move = mpc.make_step(np.r_[level_now, flow_before])
    if not mpc.solver_stats["success"]:
        raise RuntimeError(f"no optimum: {mpc.solver_stats['return_status']}")
    return move[:2, 0].tolist()


if __name__ == "__main__":
    learned = load_parameters(sys.argv[1])
    print(first_move(learned, "2025-03-17T05:00", [2.0, 3.0], [15.0, 15.0], [14.0] * 8))
