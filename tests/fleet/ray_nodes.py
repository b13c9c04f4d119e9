"""A Ray head and a worker node. Prints the address; a line of input then kills the worker node.

Each node has one CPU, and a temporary folder of its own under the one given.
"""

import os
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

cluster = Cluster()
for name in ("head", "worker"):
    (temporary := Path(sys.argv[1], name)).mkdir()
    os.environ["TMPDIR"] = str(temporary)
    head = {
        "include_dashboard": False,
        "no_monitor": True,
        "include_log_monitor": False,
        "_system_config": {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300},
    }
    node = cluster.add_node(num_cpus=1, **(head if name == "head" else {}))
print(cluster.address, flush=True)
if sys.stdin.readline():
    cluster.remove_node(node, allow_graceful=False)
    sys.stdin.read()
cluster.shutdown()
