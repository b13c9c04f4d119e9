"""Opening the service's state directory."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from iac_control.errors import InputError
from iac_control.runtime.state_files import DIRECTORY_MODE, open_private, restrict_permissions

_LOCK = "lock"
_ENTRIES = (_LOCK, "bundles", "bundles.json", "failures", "journal", "namespaces.json")


@contextmanager
def lock_state_directory(state: Path) -> Iterator[None]:
    """Create and lock `state`, and make the service's files in it private.

    Two loops on one plant would write conflicting moves. The lock ends with the process.
    """
    try:
        state.mkdir(DIRECTORY_MODE, parents=True, exist_ok=True)
        lock = open(state / _LOCK, "ab", opener=open_private)  # noqa: SIM115
    except OSError as error:
        raise InputError(
            f"{state}: cannot be written ({error.strerror}). Name another in service.state."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise InputError(f"{state}: another loop is using it. Stop that one first.") from None
        # The directory itself may be shared, as with state = ".".
        is_dedicated = {entry.name for entry in state.iterdir()} <= {*_ENTRIES, "commands.sock"}
        for path in [state] if is_dedicated else [state / name for name in _ENTRIES]:
            with suppress(OSError):  # absent, or owned by another user
                restrict_permissions(path)
        yield
