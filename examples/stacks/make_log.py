"""Write ten weeks of the waterworks under level control: python make_log.py log.csv"""

import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

rng, start = np.random.default_rng(0), datetime.fromisoformat("2025-01-06T00:00+01:00")
level, flow, rows = np.array([2.5, 3.5]), np.zeros(2), ["time,cistern,tower,pump,booster,demand"]
for hour in range(70 * 24):
    demand = 15 - 7 * np.cos(2 * np.pi * (hour - 2) / 24) + rng.normal(0, 1)
    if hour % 36 == 0:  # the operators choose new setpoints
        setpoints = rng.uniform(1.8, [3.7, 5.5])
    wanted = 15 + 15 * (setpoints - level) + rng.normal(0, 1.5, 2)
    flow = wanted.clip(flow - 14, flow + 14).clip(0, 40)
    numbers = ",".join(f"{value:.4f}" for value in (*level, *flow, demand))
    rows.append(f"{(start + timedelta(hours=hour)).isoformat()},{numbers}")
    level += rng.normal([0.03 * (flow[0] - flow[1]), 0.02 * (flow[1] - demand)], 0.005)
Path(sys.argv[1]).write_text("\n".join(rows) + "\n")
