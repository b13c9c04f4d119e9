"""Reading, aligning and auditing logs."""
