"""Learning the parameters of the MPC: the only place for torch and cvxpy."""
