"""Learned parameters for an MPC of your own, in Pyomo, do-mpc, CasADi, CVXPY or GEKKO."""
