import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from iac_control.logs.reading import read_logs
from iac_control.simulators import SIMULATORS, simulator
from iac_control.simulators.closed_loop import closed_loop, write_log
from iac_control.simulators.dcs.system import SimulatedDcs
from support import EXAMPLES


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SIMULATORS)
def test_a_simulator_is_a_gymnasium_environment_whose_log_its_plant_file_reads(tmp_path, name):
    plant = simulator(name)
    check_env(plant)
    write_log(tmp_path / "log.csv", plant, plant.baseline(), seed=0, steps=30)
    log = read_logs(plant.plant, tmp_path / "log.csv")
    assert len(log.transitions) == 29 * plant.log_runs
    assert not log.notes


@pytest.mark.parametrize(("name", "runs"), [("supply-chain", 1), ("unstable-lti", 10)])
def test_the_initial_mpc_makes_the_moves_of_the_example_log(name, runs):
    plant = simulator(name)
    log, agent = read_logs(plant.plant, EXAMPLES / f"{plant.plant_file.stem}.csv"), plant.baseline()
    assert np.sum(~log.linked) == runs
    for row in range(0, 200, 5):
        seen = {"x": log.states[row]}
        if name == "supply-chain":
            seen = {
                "stock": log.states[row],
                "price": log.signals[row, :2],
                "demand": log.signals[row, 2:],
            }
        move = agent(seen, log.time[row])
        first = np.ravel(next(iter(move.values())))
        assert first == pytest.approx(log.actions[row, : len(first)], abs=5e-3)


def test_the_supply_chain_cannot_sell_what_it_does_not_hold():
    plant = simulator("supply-chain")
    before, _ = plant.reset(seed=3)
    after, profit, *_ = plant.step({"buy": [0, 0], "ship": [0, 0, 0, 0], "sell": [99, 99]})
    sold = np.minimum(np.minimum(before["stock"][2:], before["demand"]), 2)
    assert after["stock"][2:] == pytest.approx(before["stock"][2:] - sold)
    assert profit == pytest.approx(
        1.3 * sold.sum() - 0.01 * np.sum(before["stock"] + before["stock"] ** 2)
    )


@pytest.mark.parametrize("name", ["reactor", "heat-exchanger"])
def test_a_process_is_nonlinear_and_its_pi_controller_holds_the_setpoint(name):
    plant = simulator(name)

    def settled(action):
        x = np.array(plant.at_rest)
        for _ in range(400):
            x = plant._integrate(x, action, plant._statistics[0])
        return x[0]

    low, middle, high = (settled(plant.usual_action + change) for change in (-5, 0, 5))
    assert middle == pytest.approx(plant.at_rest[0], abs=0.3)
    assert high - middle > 1.1 * (middle - low)
    samples = closed_loop(plant, plant.baseline(), 1, 1_500, seed=0)
    errors = [s.observation["temperature"] - s.observation["setpoint"] for s in samples]
    assert abs(np.mean(errors)) < 0.1
    assert np.std(errors) < 1.3


@pytest.mark.parametrize("name", SIMULATORS)
def test_the_simulated_dcs_runs_under_the_base_controller(name):
    dcs, plant = SimulatedDcs(simulator(name)), simulator(name)
    for sample in closed_loop(plant, plant.baseline(), runs=1, steps=5, seed=0):
        dcs.write("heartbeat", sample.step + 1)
        assert dcs.tags["cost"] == pytest.approx(sample.cost)
