"""Running a controller on a simulator: to score it, or to write a log."""

import csv
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from iac_control.errors import InputError
from iac_control.plant.spec import labels
from iac_control.runtime.controller import Controller
from iac_control.simulators.agents import Agent, Mpc, Values
from iac_control.simulators.base import Simulator

SCORING_SEED = 1_000_000  # far from any seed that makes a log


@dataclass(frozen=True)
class Sample:
    run: int
    step: int
    time: float
    observation: Values
    action: Mapping[str, Any]
    cost: float


def bundle_agent(simulator: Simulator, bundle: Path) -> Agent:
    """A bundle's controller, which must be made for the simulator's variables and sample time."""
    controller = Controller.load(bundle, override_verdict=True)  # it moves only a simulator
    theirs, ours = (
        (plant.sample_time, set(labels({**plant.states, **plant.signals, **plant.actions})))
        for plant in (controller.plant, simulator.plant)
    )
    if theirs != ours:
        raise InputError(
            f"{bundle}: it is for {controller.plant.name!r}, whose variables or sample time are "
            f"not those of {simulator.name}. Train on that simulator's plant file."
        )
    return Mpc(controller)


def closed_loop(
    simulator: Simulator, agent: Agent, runs: int, steps: int, seed: int
) -> Iterator[Sample]:
    for run in range(runs):
        observation, info = simulator.reset(seed=None if run else seed)
        agent.reset()
        for step in range(steps):
            action = agent(observation, info["time"])
            after, reward, _, _, later = simulator.step(action)
            yield Sample(run, step, info["time"], observation, action, -reward)
            observation, info = after, later


def score(simulator: Simulator, agent: Agent, seed: int = SCORING_SEED) -> float:
    """The mean cost per step, by the benchmark's protocol."""
    samples = closed_loop(simulator, agent, simulator.score_runs, simulator.score_steps, seed)
    return float(np.mean([s.cost for s in samples if s.step >= simulator.settling]))


def write_log(
    path: Path, simulator: Simulator, agent: Agent, seed: int, steps: int | None = None
) -> None:
    """A CSV log in the layout that the simulator's plant file describes."""
    plant, form = simulator.plant, simulator.plant.log
    logged = {**plant.states, **plant.signals, **plant.actions}
    runs = simulator.log_runs if form.episode else 1
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        columns = [column for name, variable in logged.items() for column in variable.columns(name)]
        writer.writerow([form.time, *[form.episode] * bool(form.episode), *columns, "cost"])
        for sample in closed_loop(simulator, agent, runs, steps or simulator.log_steps, seed):
            values = {**sample.observation, **sample.action}
            numbers = np.hstack([*(values[name] for name in logged), sample.cost])
            dated = datetime.fromtimestamp(sample.time, UTC).isoformat(" ")
            stamp = dated if simulator.start_time else f"{sample.time:.12g}"
            run = [sample.run + 1] * bool(form.episode)
            writer.writerow([stamp, *run, *(f"{number:.8g}" for number in numbers)])
