"""The link that IO.toml asks for."""

from importlib.util import find_spec
from pathlib import Path

from iac_control.errors import InputError
from iac_control.runtime.io.lines import LinesLink
from iac_control.runtime.io.link import Link
from iac_control.runtime.loop.io_file import IoFile

_LIBRARIES = {"opcua": "asyncua", "modbus": "pymodbus", "mqtt": "paho"}


def need_extra(protocol: str) -> None:
    if find_spec(_LIBRARIES[protocol]) is None:
        raise InputError(
            f"{protocol}: its library is not installed. In iac-control's directory, run "
            f'`scripts/setup {protocol}` or `pip install ".[{protocol}]"`.'
        )


def make_link(io: IoFile, directory: Path, state_directory: Path) -> Link:
    """Secrets and certificates are read now. Nothing is connected yet."""
    if io.opcua:
        need_extra("opcua")
        from iac_control.runtime.io.opcua import OpcUaLink

        return OpcUaLink(io.opcua, directory, state_directory)
    if io.modbus:
        need_extra("modbus")
        from iac_control.runtime.io.modbus import ModbusLink

        return ModbusLink(io.modbus)
    if io.mqtt:
        need_extra("mqtt")
        from iac_control.runtime.io.mqtt import MqttLink

        return MqttLink(io.mqtt, directory)
    if io.lines:
        return LinesLink()
    raise InputError("simulator: the runtime knows none. Pass a `SimulatedLink` as `link`.")
