"""Benchmark plants as Gymnasium environments. No learner imports them."""

from iac_control.errors import InputError, suggest
from iac_control.simulators.base import Simulator
from iac_control.simulators.heat_exchanger import HeatExchanger
from iac_control.simulators.reactor import Reactor
from iac_control.simulators.supply_chain import SupplyChain
from iac_control.simulators.unstable_lti import UnstableLti

SIMULATORS: dict[str, type[Simulator]] = {
    kind.name: kind for kind in (SupplyChain, UnstableLti, Reactor, HeatExchanger)
}


def simulator(name: str) -> Simulator:
    if name not in SIMULATORS:
        raise InputError(f"there is no simulator {name!r}. {suggest(name, SIMULATORS)}")
    return SIMULATORS[name]()
