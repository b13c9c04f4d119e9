"""The engine for several machines: a Ray cluster that is already running."""

import logging
import os
import re
import socket
from concurrent.futures import Future

from iac_control.errors import InputError, at
from iac_control.fleet.parcels import Returned, pack, perform_parcel, unpack
from iac_control.fleet.task import Reply, Task

_RETRIES = 2
_CONNECT_SECONDS = 10
_SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call without a connection would start a cluster
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would upload the working folder
}


class Cluster:
    def __init__(self, address: str, workers: int | None):
        with at(f"Ray at {address!r:.80}"):
            _check_address(address)
            os.environ.update(_SWITCHES)
            try:
                import ray
            except ImportError:
                raise InputError("Ray is not installed. Install the extra `ray`.") from None
            if ray.is_initialized():
                raise InputError("this process already uses Ray. Call ray.shutdown() first.")
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
                raise InputError(
                    f"cannot join the cluster ({_gist(error)}). Run the fleet on one of its nodes, "
                    "with the cluster's versions of Ray and Python, and its token if it has one."
                ) from None
            self._ray = ray
            self.slots = workers or int(ray.cluster_resources().get("CPU", 0))
            if not self.slots:
                self.close()
                raise InputError("it has no CPU. Add a node, or give --workers to wait for one.")
        # Ray tries a task again only if its process or node dies: any other failure is a reply.
        self._remote = ray.remote(num_cpus=1, max_retries=_RETRIES)(perform_parcel)

    def submit(self, task: Task) -> Future[Returned]:
        try:
            return self._remote.remote(pack(task)).future()
        except InputError as error:
            failed: Future[Returned] = Future()
            failed.set_result(Returned(Reply(cause=str(error)), {}))
            return failed

    def collect(self, task: Task, future: Future[Returned]) -> Reply:
        if error := future.exception():
            return Reply(
                cause=f"Ray could not run it ({_gist(error)}). Check that each node has "
                "iac-control and enough memory, and run the fleet again."
            )
        return unpack(task, future.result())

    def close(self) -> None:
        """Leave the cluster, which then ends this fleet's tasks."""
        self._ray.shutdown()


def _check_address(address: str) -> None:
    """Ray would start a cluster for "local", seek one for "auto", and wait long for a dead one."""
    match = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address)
    if not match or not 0 < int(match[2]) < 2**16:
        raise InputError("expected the head's HOST:PORT, as `ray start --head` prints it.")
    try:
        socket.create_connection((match[1].strip("[]"), int(match[2])), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"nothing answers ({error}). Check the address, or start the head with "
            "`ray start --head`."
        ) from None


def _gist(error: BaseException) -> str:
    """What went wrong, without Ray's traceback."""
    error = getattr(error, "cause", None) or error
    lines = str(error).strip().splitlines() or [""]
    traced = any(line.startswith("Traceback") for line in lines)
    return f"{type(error).__name__}: {lines[-1 if traced else 0]:.200}"
