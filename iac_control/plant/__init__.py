"""The plant file, its expressions, and their lowering to one parametric problem."""
