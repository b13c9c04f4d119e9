"""The deployed controller. It imports neither torch nor cvxpy."""
