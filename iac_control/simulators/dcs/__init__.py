"""A simulated control system, for rehearsing the plant loop and for testing it."""
