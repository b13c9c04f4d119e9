"""`load_parameters`: what was learned, for an MPC that is not ours."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from iac_control.errors import InputError, suggest
from iac_control.model.clock import local_clock
from iac_control.runtime.arguments import Time, epoch_seconds
from iac_control.stacks.applying import Offer, apply_all
from iac_control.stacks.arrays import NamedArray, named_arrays
from iac_control.store.design_files import ParameterFile, parameter_file
from iac_control.store.folders import parse_json, read_file
from iac_control.store.trained import check_verdict, read_owner_verdict, read_trained
from iac_control.store.verdict import Verdict

_REMEDY = "Give a run, a bundle, or the parameters.json of one."


def load_parameters(path: str | PathLike[str], *, override_verdict: bool = False) -> Parameters:
    """Read and validate a `parameters.json`, or a run or a bundle with its checksums.

    Unless `override_verdict` is true, raise `InputError` if the verdict is "do not deploy". That
    includes a `parameters.json` inside such a run or bundle.
    """
    source = Path(path)
    verdict: Verdict | None
    if source.is_dir():
        trained = read_trained(source)
        verdict = trained.verdict
        parameters = Parameters(parameter_file(trained.design), verdict)
    else:
        file = parse_json(ParameterFile, read_file(source, _REMEDY), source, _REMEDY)
        parameters, verdict = Parameters(file), read_owner_verdict(source)
    if not override_verdict:
        check_verdict(source, verdict)
    return parameters


class UnknownNameError(InputError, KeyError):
    __str__ = InputError.__str__  # a KeyError would put its message in quotes


class Parameters(Mapping[str, np.ndarray]):
    """Read-only arrays by name, in plant units.

    The plant file's parameters come first, then the identified models and the MPC's own weights.
    """

    def __init__(self, file: ParameterFile, verdict: Verdict | None = None) -> None:
        self.file, self.arrays = file, named_arrays(file)
        self.horizon, self.discount = file.horizon, file.discount
        self.sample_time, self.timezone = file.sample_time, file.timezone
        self.units = {name: array.unit for name, array in self.arrays.items()}
        self.verdict = verdict
        """What training concluded. A `parameters.json` on its own has none."""

    def __getitem__(self, name: str) -> np.ndarray:
        return self._array(name).value

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def __repr__(self) -> str:
        return f"<Parameters of {self.file.plant!r}: {', '.join(self)}>"

    def at(self, time: Time | None = None, step: int = 0) -> dict[str, np.ndarray]:
        """Every value at one `step` of a plan that starts at `time`."""
        return {name: self.along(name, time, [step])[0] for name in self}

    def along(
        self, name: str, time: Time | None = None, steps: Sequence[int] | None = None
    ) -> np.ndarray:
        """One array's value at each of `steps` (0 to N-1) of a plan that starts at `time`.

        Step N is the terminal one; a value for each stage keeps its last there.
        """
        array = self._array(name)
        asked = np.asarray(range(self.horizon) if steps is None else steps)
        if (
            asked.ndim != 1
            or asked.dtype.kind not in "iu"
            or np.any(asked != asked.clip(0, self.horizon))
        ):
            raise InputError(
                f"step: the plan has the steps 0 to {self.horizon}, not {steps!r:.60}. "
                "Give whole numbers in that range."
            )
        if array.vary == "constant":
            return np.broadcast_to(array.value, (len(asked), *array.value.shape))
        if array.vary == "stage":
            return array.value.take(asked, axis=0, mode="clip")
        if time is None:
            raise InputError(f"time: {name} follows the clock. Pass the time of step 0.")
        clock = local_clock(self, np.array([epoch_seconds(time, self)]), asked)[0]
        slots = np.floor(clock / self.sample_time + 1e-4).astype(np.int64)
        return array.value[slots % len(array.value)]

    def apply(
        self, model: Any, names: Mapping[str, Any] | None = None, *, time: Time | None = None
    ) -> list[str]:
        """Set the values in a Pyomo model, do-mpc MPC, CasADi Opti, CVXPY problem or GEKKO model.

        Each goes to the model's parameter of the same name, unless `names` gives another name, the
        object itself, a list of objects for its first axis, or None to leave it out. Values that
        vary are those for steps 0 to N-1, or to N, of a plan that starts at `time`.

        Either all are set, and their names returned, or `InputError` lists every fault and the
        model stays as it was. Only the MPC's own weights need not have a place in the model.
        """
        names = names or {}
        for name in names:
            self._array(name)
        offers = [
            Offer(
                name,
                names.get(name, name),
                self._choices(array, time),
                varies=array.vary != "constant",
                needed=array.kind != "weight" or name in names,
            )
            for name, array in self.arrays.items()
            if names.get(name, name) is not None
        ]
        return apply_all(model, offers)

    def _choices(self, array: NamedArray, time: Time | None) -> list[np.ndarray]:
        if array.vary == "constant":
            return [array.value]
        planned = self.along(array.name, time, range(self.horizon + 1))
        return [planned[:-1], planned]

    def _array(self, name: str) -> NamedArray:
        if name not in self.arrays:
            raise UnknownNameError(f"there is no parameter {name!r}. {suggest(str(name), self)}")
        return self.arrays[name]
