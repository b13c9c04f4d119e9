"""The numbers of `parameters.json` for AMPL and Pyomo, MATLAB and Octave, NumPy, and a DCS."""

import csv
import io
import json
import re
import unicodedata
import zipfile
from collections.abc import Iterable

import numpy as np
from scipy.io import savemat

from iac_control.plant.inputs import unused
from iac_control.stacks.arrays import NamedArray, named_arrays
from iac_control.store.design_files import ParameterFile

_LONGEST_NAME = 56  # MATLAB takes 63 characters; the rest is room for `unused`
_DAT_WORDS = {"data", "end", "include", "load", "namespace", "param", "set", "store", "table"}
_MATLAB_WORDS = {
    *("case", "catch", "classdef", "do", "elseif", "end", "function", "otherwise", "parfor"),
    *("persistent", "spmd", "switch", "units", "until"),
}


def parameter_formats(file: ParameterFile) -> dict[str, bytes]:
    arrays = list(named_arrays(file).values())
    writers = {"dat": _dat, "mat": _mat, "npz": _npz, "csv": _csv}
    return {f"parameters.{suffix}": write(arrays) for suffix, write in writers.items()}


def ascii_names(names: Iterable[str], reserved: Iterable[str] = ()) -> dict[str, str]:
    """Distinct names for programs that take only ASCII. Those that can stay as they are, do."""
    wanted = {}
    for name in names:
        letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        wanted[name] = re.sub(r"^(?![A-Za-z])", "x", letters)[:_LONGEST_NAME]
    taken = set(reserved)
    in_turn = sorted(wanted, key=lambda name: wanted[name] != name or name in taken)
    return {name: unused(wanted[name], taken) for name in in_turn}


def _dat(arrays: list[NamedArray]) -> bytes:
    names = ascii_names((array.name for array in arrays), _DAT_WORDS)
    lines = ["# Indices count from 0. Above each table is its declaration in AMPL."]
    for array in arrays:
        name, axes = names[array.name], ", ".join(f"0..{n - 1}" for n in array.value.shape)
        notes = [f"unit {array.unit!a}"] * bool(array.unit)
        notes += [f"{array.name!a} in the plant file"] * (name != array.name)
        lines += [
            "",
            f"# param {name}{axes and f' {{{axes}}}'};  {', '.join(notes)}".rstrip(),
            f"param {name} :=",
            *(" ".join(["", *map(str, index), repr(value)]) for index, value in array.entries()),
            ";",
        ]
    return "\n".join([*lines, ""]).encode()


def _mat(arrays: list[NamedArray]) -> bytes:
    names, file = ascii_names((array.name for array in arrays), _MATLAB_WORDS), io.BytesIO()
    values = {names[array.name]: array.value for array in arrays}
    # Octave cuts off text that is not ASCII, so the units go in as JSON, for `jsondecode`.
    units = json.dumps({names[array.name]: array.unit for array in arrays})
    savemat(file, values | {"units": units}, oned_as="column")
    return file.getvalue()


def _npz(arrays: list[NamedArray]) -> bytes:
    """As `np.savez` writes it, which itself cannot take an array called "file"."""
    units = np.array([[array.name, array.unit] for array in arrays], dtype=str)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, value in {**{a.name: a.value for a in arrays}, "_units": units}.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, value, allow_pickle=False)
    return file.getvalue()


def _csv(arrays: list[NamedArray]) -> bytes:
    writer = csv.writer(file := io.StringIO())
    writer.writerow(["name", "index", "value", "unit"])
    for array in arrays:
        # A spreadsheet would run such a cell as a formula; the apostrophe marks it as text.
        unit = f"'{array.unit}" if re.match(r"\s*[=+\-@].", array.unit, re.DOTALL) else array.unit
        writer.writerows(
            (array.name, "".join(f"[{place}]" for place in index), value, unit)
            for index, value in array.entries()
        )
    return file.getvalue().encode()
