"""Where each MPC stack keeps its parameters, and how to set one. No stack is imported here."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from iac_control.errors import InputError


@dataclass(frozen=True)
class Target:
    """A place for an array in a user's model."""

    keys: list[Hashable]
    """What tells it from other places."""
    shape: tuple[int, ...]
    write: Callable[[np.ndarray, ExitStack], None]
    """Sets a value, and leaves on the stack whatever would undo that."""
    steps: int | None = None
    """For a place that holds a series in time, its length. `shape` is that of one step."""


@dataclass(frozen=True)
class Stack:
    title: str
    named: dict[str, list[Any]]
    """The model's objects of each name."""
    target: Callable[[Any], Target]


def stack_of(model: Any) -> Stack:
    for kind in type(model).__mro__:
        if adapter := _ADAPTERS.get((kind.__module__.partition(".")[0], kind.__name__)):
            return adapter(model)
    raise InputError(
        f"model: a {type(model).__name__} cannot take parameters. Pass a Pyomo ConcreteModel, "
        "a do-mpc MPC, a CasADi Opti, a CVXPY Problem or a GEKKO model."
    )


def _by_name(pairs: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    named: dict[str, list[Any]] = {}
    for name, found in pairs:
        named.setdefault(name, []).append(found)
    return named


def _pyomo(model: Any) -> Stack:
    if not model.is_constructed():
        raise InputError("model: it is abstract. Pass the result of its create_instance().")
    params = [c for c in model.component_objects() if c.ctype.__name__ == "Param"]

    def target(param: Any) -> Target:
        if not any(param is own and own.mutable for own in params):
            raise InputError("its place is no mutable Param of this model. Add mutable=True.")
        sets = list(param.index_set().subsets()) if param.is_indexed() else []
        if not all(axis.isfinite() and axis.isordered() for axis in sets):
            raise InputError(f"{param.name} has no order of entries. Index it by ordered sets.")

        def write(value: np.ndarray, undo: ExitStack) -> None:
            for index, number in zip(param.index_set(), value.ravel().tolist(), strict=True):
                entry = param[index]
                before = entry(exception=False)
                undo.callback(*([entry.clear] if before is None else [entry.set_value, before]))
                entry.set_value(number)

        return Target([id(param)], tuple(map(len, sets)), write)

    return Stack(
        "Pyomo model",
        _by_name((p.getname(fully_qualified=True, relative_to=model), p) for p in params),
        target,
    )


def _cvxpy(problem: Any) -> Stack:
    parameters = problem.parameters()

    def target(parameter: Any) -> Target:
        if not any(parameter is own for own in parameters):
            raise InputError("its place is no Parameter of this problem. Give one that it uses.")

        def write(value: np.ndarray, undo: ExitStack) -> None:
            undo.callback(setattr, parameter, "value", parameter.value)
            parameter.value = value

        return Target([id(parameter)], parameter.shape, write)

    return Stack("CVXPY problem", _by_name((p.name(), p) for p in parameters), target)


def _casadi(opti: Any) -> Stack:
    def target(symbol: Any) -> Target:
        try:  # Opti cannot unset a value, so whatever may fail is tried on a copy
            opti.copy().set_value(symbol, np.zeros(symbol.shape))
        except RuntimeError, NotImplementedError, AttributeError:
            raise InputError(
                "its place is no parameter of this Opti. Give what opti.parameter() returned."
            ) from None
        return Target([str(symbol)], symbol.shape, lambda value, _: opti.set_value(symbol, value))

    return Stack("CasADi Opti", _by_name((s.name(), s) for s in opti.advanced.symvar()), target)


def _gekko(model: Any) -> Stack:
    steps = None if model.time is None else len(model.time)

    def target(param: Any) -> Target:
        if not any(param is own for own in model._parameters):
            raise InputError("its place is no Param of this model. Give what m.Param() returned.")

        def write(value: np.ndarray, _: ExitStack) -> None:
            param.value = value.tolist()

        return Target([id(param)], (), write, None if param.type == "FV" else steps)

    # GEKKO folds names to lower case, and an array of Params has a name only as an attribute.
    arrays = {n: [a] for n, a in vars(model).items() if getattr(a, "dtype", None) == "object"}
    return Stack("GEKKO model", _by_name((p.name, p) for p in model._parameters) | arrays, target)


class _Overlay:
    """A do-mpc `p_fun` or `tvp_fun` that lays our values over those of the user's own."""

    def __init__(self, own: Callable[[Any], Any], kind: str) -> None:
        self.own, self.kind, self.applied_at = own, kind, 0.0
        self.values: dict[str, np.ndarray] = {}

    def __call__(self, now: Any) -> Any:
        if self.kind == "_tvp" and np.ravel(now)[0] != self.applied_at:
            raise InputError(
                f"{', '.join(self.values)}: these _tvp values are from an earlier step. "
                "Call apply before each make_step."
            )
        template = self.own(now)
        for name, value in self.values.items():
            template[self.kind, :, name] = (
                list(value) if self.kind == "_tvp" else [value] * len(template[self.kind])
            )
        return template


def _do_mpc(mpc: Any) -> Stack:
    groups = {"_p": mpc.model.p, "_tvp": mpc.model.tvp}
    kinds = {name: kind for kind, group in groups.items() for name in group.keys()}  # noqa: SIM118
    places = {name: _DoMpcPlace(name, kind) for name, kind in kinds.items() if name != "default"}

    def target(place: Any) -> Target:
        if not isinstance(place, _DoMpcPlace):
            raise InputError("do-mpc's variables go by name. Give that of a _p or a _tvp.")
        name, kind, function = place.name, place.kind, f"{place.kind[1:]}_fun"
        if not mpc.flags[f"set_{function}"]:
            raise InputError(f"the MPC has no {function} yet. Call set_{function} first.")

        def write(value: np.ndarray, _: ExitStack) -> None:
            overlay = getattr(mpc, function)
            if not isinstance(overlay, _Overlay):
                setattr(mpc, function, overlay := _Overlay(overlay, kind))
            overlay.values[name], overlay.applied_at = value, float(np.ravel(mpc.t0)[0])

        steps = mpc.settings.n_horizon + 1 if kind == "_tvp" else None
        return Target([name], groups[kind][name].shape, write, steps)

    return Stack("do-mpc MPC", _by_name(places.items()), target)


@dataclass(frozen=True)
class _DoMpcPlace:
    name: str
    kind: str


_ADAPTERS: dict[tuple[str, str], Callable[[Any], Stack]] = {
    ("pyomo", "BlockData"): _pyomo,
    ("cvxpy", "Problem"): _cvxpy,
    ("casadi", "Opti"): _casadi,
    ("gekko", "GEKKO"): _gekko,
    ("do_mpc", "MPC"): _do_mpc,
}
