"""Matching values to their places in a user's model, and setting all of them or none."""

from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from iac_control.errors import InputError, at
from iac_control.stacks.adapters import Stack, Target, stack_of


@dataclass(frozen=True)
class Offer:
    name: str
    place: Any
    """A name in the user's model, an object of it, or a list of such."""
    choices: list[np.ndarray]
    """The value in each of the shapes that it may take."""
    varies: bool
    """Whether the first axis counts the steps of the plan."""
    needed: bool


def apply_all(model: Any, offers: list[Offer]) -> list[str]:
    stack, faults = stack_of(model), []
    offers = [offer for offer in offers if offer.needed or offer.place in stack.named]
    settings: list[tuple[str, Target, np.ndarray]] = []
    owners: dict[Hashable, str] = {}
    for offer in offers:
        try:
            target = _target(stack, offer.place)
            settings.append((offer.name, target, _fitted(offer, target)))
            for key in target.keys:
                if key in owners:
                    raise InputError(f"its place is taken by {owners[key]}. Give each its own.")
                owners[key] = offer.name
        except InputError as error:
            faults.append(f"{offer.name}: {error}")
    with ExitStack() as undo:
        for name, target, value in [] if faults else settings:
            try:
                target.write(value, undo)
            except ValueError as error:
                faults.append(f"{name}: the model refuses it ({' '.join(str(error).split())}).")
        if faults:
            listed = "".join(f"\n  {fault}" for fault in faults)
            raise InputError(f"nothing was set in the {stack.title}:{listed}")
        undo.pop_all()
    return [offer.name for offer in offers]


def _target(stack: Stack, place: Any) -> Target:
    if isinstance(place, str):
        if place not in stack.named:
            close = get_close_matches(place, stack.named, n=1)
            hint = f" (but there is {close[0]!r})" if close else ""
            raise InputError(
                f"there is no parameter {place!r}{hint}. "
                "Give its place in `names`, or None there to leave it out."
            )
        found = stack.named[place]
        if len(found) > 1:
            raise InputError(f"{len(found)} parameters are called {place!r}. Give one in `names`.")
        place = found[0]
    if isinstance(place, list | tuple) or (isinstance(place, np.ndarray) and place.ndim):
        parts = []
        for index, part in enumerate(place):
            with at(f"entry {index}"):
                parts.append(_target(stack, part))
        return _joined(parts)
    return stack.target(place)


def _joined(parts: list[Target]) -> Target:
    """Targets of one shape, side by side along a new first axis."""
    if len({(part.shape, part.steps) for part in parts}) != 1:
        raise InputError("its list is empty or holds different shapes. Give one of each row.")

    def write(value: np.ndarray, undo: ExitStack) -> None:
        rows = value if parts[0].steps is None else value.swapaxes(0, 1)
        for part, row in zip(parts, rows, strict=True):
            part.write(row, undo)

    keys = [key for part in parts for key in part.keys]
    return Target(keys, (len(parts), *parts[0].shape), write, parts[0].steps)


def _fitted(offer: Offer, target: Target) -> np.ndarray:
    """The value in the target's shape. Only axes of length one may come or go."""
    choices, shape = offer.choices, target.shape
    if target.steps is not None:
        shape = (target.steps, *shape)
        if not offer.varies:
            choices = [np.broadcast_to(value, (target.steps, *value.shape)) for value in choices]
    for value in choices:
        same_steps = target.steps is None or len(value) == target.steps
        if same_steps and value.squeeze().shape == tuple(size for size in shape if size != 1):
            return value.reshape(shape).copy()
    wanted = " or ".join(str(list(value.shape)) for value in choices)
    order = ", with the steps of the plan first" * (offer.varies or target.steps is not None)
    raise InputError(f"its place has shape {list(shape)}. Make that {wanted}{order}.")
