"""The files of runs and bundles: validated JSON, written atomically."""
