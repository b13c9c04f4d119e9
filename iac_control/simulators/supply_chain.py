"""Four warehouses between two suppliers and two markets (Agrawal et al., 2020)."""

from datetime import UTC, datetime

import numpy as np

from iac_control.simulators.agents import Values
from iac_control.simulators.base import Simulator

_ORIGINS, _DESTINATIONS = np.array([0, 0, 1, 3]), np.array([2, 3, 3, 2])
_SUPPLIED, _SHOPS = np.array([0, 1]), np.array([2, 3])
_CAPACITY, _LINK, _RETAIL, _FREIGHT, _HOLDING = 3.0, 2.0, 1.3, 0.05, 0.01


class SupplyChain(Simulator):
    """Orders beyond the stock on hand or the demand are cut; stock beyond capacity is lost."""

    name = "supply-chain"
    start_time = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
    log_runs, log_steps = 1, 200
    score_runs, score_steps, settling = 8, 400, 20

    def _begin(self) -> None:
        self._stock = self.np_random.uniform(0, _CAPACITY, 4)
        self._draw_market()

    def _draw_market(self) -> None:
        self._price, self._demand = self.np_random.lognormal([[0, 0.1], [0, 0.4]], 0.2)

    def _observe(self) -> Values:
        return {"stock": self._stock.copy(), "price": self._price, "demand": self._demand}

    def _advance(self, action: Values) -> float:
        buy, ship, sell = (np.clip(action[name], 0, _LINK) for name in ("buy", "ship", "sell"))
        sell = np.minimum(sell, self._demand)
        wanted = np.bincount(_ORIGINS, ship, 4) + np.bincount(_SHOPS, sell, 4)
        share = np.minimum(1, self._stock / np.maximum(wanted, 1e-300))
        ship, sell = ship * share[_ORIGINS], sell * share[_SHOPS]
        cost = self._price @ buy + _FREIGHT * ship.sum() - _RETAIL * sell.sum()
        cost += _HOLDING * np.sum(self._stock + self._stock**2)
        arriving = np.bincount(_SUPPLIED, buy, 4) + np.bincount(_DESTINATIONS, ship, 4)
        self._stock = np.clip(self._stock - wanted * share + arriving, 0, _CAPACITY)
        self._draw_market()
        return cost
