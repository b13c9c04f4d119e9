"""Certificates and logins, against real servers."""

import ipaddress
import logging
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from asyncua import ua
from asyncua.crypto.permission_rules import User, UserRole
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from loop_fixture import create_vessel_dcs, start_loop
from loop_plants import RecordingDcs, Tank

from iac_control import InputError
from iac_control.simulators.dcs.opcua import OpcUaServer
from iac_control.simulators.dcs.proxy import HOST
from support import need

pytestmark = pytest.mark.anyio
SECRET = "hunter2-swordfish"
ALL_BUT_MOVES = ["mode", "heartbeat"]


def certify(folder, name, password=None):
    key, now = rsa.generate_private_key(65_537, 2_048), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    names = [
        x509.UniformResourceIdentifier(f"urn:{name}"),
        x509.IPAddress(ipaddress.ip_address(HOST)),
    ]
    days = now - timedelta(1), now + timedelta(1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, *days)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, lock = serialization.Encoding.PEM, serialization.NoEncryption()
    if password:
        lock = serialization.BestAvailableEncryption(password.encode())
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}-key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, lock)
    )


@pytest.fixture
def login(tmp_path, monkeypatch, caplog):
    """The client's keys in IO.toml. No secret may reach the log or the journal."""
    for name, password in [("server", None), ("stranger", None), ("client", SECRET)]:
        certify(tmp_path, name, password)
    monkeypatch.setenv("PLANT_PASSWORD", SECRET)
    (tmp_path / "key.txt").write_text(f"{SECRET}\n")
    caplog.set_level(logging.DEBUG, "iac_control")
    yield {
        "certificate": "client.pem",
        "private_key": "client-key.pem",
        "key_password": {"file": "key.txt"},
        "user": "mpc",
        "password": {"env": "PLANT_PASSWORD"},
    }
    logged = str([vars(record) for record in caplog.get_records("call")])
    assert SECRET not in logged + "".join(p.read_text() for p in tmp_path.rglob("*.jsonl"))


class LockedServer(OpcUaServer):
    def __init__(self, dcs, folder):
        super().__init__(dcs)
        self._folder = folder

    async def configure_security(self, server):
        await server.set_application_uri("urn:server")
        await server.load_certificate(self._folder / "server.pem")
        await server.load_private_key(self._folder / "server-key.pem")
        server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
        server.iserver.set_user_manager(self)

    def get_user(self, iserver, username=None, password=None, certificate=None):
        return User(UserRole.User) if (username, password) == ("mpc", SECRET) else None


@pytest.mark.parametrize(
    ("changes", "works"),
    [
        ({}, True),
        ({"server_certificate": "stranger.pem", "timeout": 2}, False),
        ({"user": "x"}, False),
    ],
)
async def test_opc_ua_with_certificates_and_a_login(tmp_path, bundle, login, changes, works):
    keys, plant = login | {"server_certificate": "server.pem"} | changes, RecordingDcs(Tank())
    server = LockedServer(plant, tmp_path)
    async with start_loop(tmp_path, bundle, "opcua", dcs=plant, server=server, opcua=keys) as loop:
        await loop.send_command("arm")
        _, cycle = await loop.run_cycles(2)
    assert (len(plant.moves), cycle.trouble.startswith("connecting")) == (works, not works)


def configure_listener(folder, rights="topic readwrite #"):
    need(shutil.which("mosquitto_passwd"), "mosquitto")
    subprocess.run(["mosquitto_passwd", "-b", "-c", folder / "users", "mpc", SECRET], check=True)
    (folder / "rights").write_text(f"user mpc\n{rights}\n")
    files = {"certfile": "server.pem", "keyfile": "server-key.pem", "cafile": "client.pem"}
    files |= {"password_file": "users", "acl_file": "rights"}
    lines = [f"{key} {folder / name}" for key, name in files.items()]
    return "\n".join([*lines, "require_certificate true"])


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize(("topics", "mode"), [(["#"], "control"), (ALL_BUT_MOVES, "shed")])
async def test_mqtt_with_tls_and_a_login(tmp_path, vessel_bundle, login, topics, mode):
    rights = "topic read #\n" + "".join(f"topic write set/{name}\n" for name in topics)
    options = {"listener": configure_listener(tmp_path, rights), "is_proxied": False}
    keys, dcs = login | {"tls": True, "ca": "server.pem"}, create_vessel_dcs()
    async with start_loop(tmp_path, vessel_bundle, "mqtt", dcs=dcs, mqtt=keys, **options) as loop:
        await loop.take_control(1)
        assert (await loop.run_modes(8))[-1] == mode


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"ca": "stranger.pem"}, "certificate verify failed"), ({"user": "x"}, "Not authorized")],
)
async def test_mqtt_refusals_are_told(tmp_path, bundle, login, changes, cause):
    keys, listener = (
        login | {"tls": True, "ca": "server.pem"} | changes,
        configure_listener(tmp_path),
    )
    async with start_loop(tmp_path, bundle, "mqtt", listener=listener, mqtt=keys) as loop:
        (cycle,) = await loop.run_cycles(1)
    assert cycle.trouble.startswith("connecting") and cause in cycle.trouble


async def test_a_missing_secret_stops_the_start(tmp_path, bundle):
    keys = {"user": "mpc", "password": {"env": SECRET}}
    with pytest.raises(InputError, match=r"IO\.toml: mqtt\.password") as refusal:
        async with start_loop(tmp_path, bundle, "mqtt", mqtt=keys):
            pass
    assert SECRET not in str(refusal.value)
