"""The limits of the drift alarms. They travel from the run to the bundle."""

from pydantic import PositiveFloat, PositiveInt

from iac_control.plant.fields import Table


class DriftLimits(Table):
    """An alarm stands while an error's running root mean square is above its limit."""

    memory: PositiveInt
    """Over about how many cycles the mean runs."""
    model_error: dict[str, PositiveFloat]
    """For each entry of the measured states, one sample ahead, in its own unit."""
    bellman_residual: PositiveFloat | None
    """In the cost's unit. None where too few residuals could be had."""
