"""IO.toml is refused, before anything is connected, with the place and the remedy."""

import json
import tomllib

import jsonschema
import pytest
from loop_fixture import merge_tables
from loop_plants import Tank

from iac_control import InputError, load_plant
from iac_control.plant.design import Design
from iac_control.runtime.loop.io_file import IoFile, load_io
from iac_control.runtime.loop.operator_inputs import OperatorInputParser
from iac_control.runtime.loop.schemas import MODELS
from iac_control.runtime.loop.tag_mapping import TagMapping
from iac_control.store.schemas import schema_files
from support import ROOT

SECRET = "hunter2-swordfish"
TABLES = {
    "format": 1,
    "modbus": {"host": "localhost", "type": "float32", "order": "CDAB"},
    "loop": {"heartbeat": "holding:0", "mode": "holding:2"},
    "states": {"level": "input:0"},
    "signals": {"draw": {"at": "input:2", "type": "int16", "scale": 0.01}},
    "actions": {"inflow": {"write": "holding:10"}},
}


def map_tags(**changes):
    mapping = TagMapping(IoFile.parse(merge_tables(TABLES, changes)), Tank.plant)
    OperatorInputParser(mapping, Design.initial(Tank.plant), lambda _: 0.0)
    return mapping


def over(protocol, **keys):
    return {"modbus": None, protocol: keys}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"modbus": None}, "exactly one of"),
        ({"modbus": {"order": None}}, "modbus.order: this key is required"),
        ({"states": {"level": None, "levle": "input:0"}}, "states.levle.*Did you mean 'level'"),
        ({"signals": {"draw": None}}, "signals.draw: it has no address"),
        ({"states": {"level": ["input:0", "input:4"]}}, "2 address.* for 1 value"),
        ({"states": {"level": "40001"}}, "states.level.read.*holding:0"),
        ({"states": {"level": {"at": "input:0", "key": "a"}}}, "`key` has no meaning"),
        ({"states": {"level": {"read": "input:0", "stale": 0}}}, "not a duration"),
        ({"actions": {"inflow": {"write": "input:10"}}}, "cannot write there"),
        ({"actions": {"inflow": {"advice": "holding:10"}}}, "advice.*also written as"),
        ({"actions": {"inflow": {"advice": "holding:11"}}}, "advice.*also written as"),
        ({"actions": {"inflow": {"read": "holding:20", "advice": "holding:20"}}}, "also written"),
        ({"actions": {"inflow": {"tolerance": -1}}}, "above zero"),
        ({"loop": {"enable": "holding:2"}}, "loop.enable.*also written as loop.mode"),
        ({"loop": {"period": "1s"}}, "`period` needs `clock`"),
        (over("mqtt", host="localhost") | {"signals": {"draw": "draw"}}, "would only echo"),
        (over("opcua", url="opc.tcp://localhost:4840"), "not a node id"),
    ],
)
def test_a_slip_is_named(changes, message):
    assert len(map_tags().inputs) == 4
    with pytest.raises(InputError, match=message):
        map_tags(**changes)


@pytest.mark.parametrize(
    ("host", "local"),
    [
        ("localhost", True),
        ("127.0.0.1", True),
        ("::1", True),
        ("plc.example", False),
        ("192.0.2.1", False),
        ("localhost.example", False),
        ("127.0.0.1.example", False),
    ],
)
def test_plain_text_to_another_host_needs_its_own_setting(host, local):
    url = f"opc.tcp://{f'[{host}]' if ':' in host else host}:4840"
    for protocol, keys in [("opcua", {"url": url}), ("mqtt", {"host": host, "tls": False})]:
        allowed = IoFile.parse(
            merge_tables(TABLES, over(protocol, **keys, allow_unencrypted=not local))
        )
        assert allowed.protocol is getattr(allowed, protocol)
        if not local:
            with pytest.raises(InputError, match="allow_unencrypted"):
                IoFile.parse(merge_tables(TABLES, over(protocol, **keys)))


@pytest.mark.parametrize(
    "changes",
    [
        over("mqtt", host="localhost", user="me", password=SECRET),
        over("mqtt", host="localhost", user="me", password={"value": SECRET}),
        over("mqtt", host="localhost", user="me", pasword=SECRET),
        over("mqtt", host=f"me:{SECRET}@localhost"),
        over("opcua", url=f"opc.tcp://me:{SECRET}@localhost:4840"),
        {"modbus": None, "opcua": [{"password": SECRET}]},
        {"modbus": None, "opcua": f"opc.tcp://me:{SECRET}@localhost:4840"},
    ],
)
def test_a_secret_in_the_file_is_refused_without_being_repeated(changes):
    with pytest.raises(InputError) as refusal:
        IoFile.parse(merge_tables(TABLES, changes))
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize("name", ["opcua", "modbus", "mqtt", "lines", "simulator"])
def test_the_examples_fit_their_plant(name):
    path = ROOT / "deploy" / "io" / f"{name}.toml"
    plant = load_plant(ROOT / "iac_control" / "simulators" / "unstable_lti.toml")
    assert name in tomllib.loads(path.read_text())
    assert len(TagMapping(load_io(path), plant).write) == 1
    schema = json.loads((ROOT / "schemas" / "io-file.schema.json").read_text())
    jsonschema.validate(tomllib.loads(path.read_text()), schema)


def test_the_schemas_are_up_to_date():
    for name, text in schema_files(MODELS).items():
        assert (ROOT / "schemas" / name).read_text() == text, "run scripts/write_schemas.py"
