"""The closed loop through node-opcua's server: signed, encrypted, with a login and PLC types.

npm install --prefix FOLDER node-opcua
python benchmarks/loop_node_opcua.py FOLDER BUNDLE     (a bundle of the supply chain)
"""

import asyncio
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from iac_control.runtime.io.connection import Connection, Output
from iac_control.runtime.io.points import Point
from iac_control.runtime.loop.commands import Request
from iac_control.runtime.loop.io_file import load_io
from iac_control.runtime.loop.links import make_link
from iac_control.runtime.loop.service import Service
from iac_control.simulators import simulator
from iac_control.simulators.dcs.io_template import format_io_file
from iac_control.simulators.dcs.link import SimulatedLink
from iac_control.simulators.dcs.system import SimulatedDcs

CYCLES = 100
CERTIFY = [
    *["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "730"],
    *["-keyout", "client-key.pem", "-out", "client.pem", "-subj", "/CN=iac-control"],
    *["-addext", "subjectAltName=URI:urn:iac-control"],
    *[
        "-addext",
        "keyUsage=digitalSignature,nonRepudiation,keyEncipherment,dataEncipherment,keyCertSign",
    ],
    *["-addext", "extendedKeyUsage=clientAuth", "-addext", "basicConstraints=CA:FALSE"],
]


def address(name: str) -> str:
    return f"nsu=urn:plant;s={name}"


async def moves(bundle: str, io: Path, plant: SimulatedDcs, *, wired: bool) -> np.ndarray:
    """Over the wire, a second client plays the PLC's program between cycles."""
    points = {name: Point(at=address(name)) for name in plant.tags}
    ours = ["mode", *(name for name in points if name.endswith(".write")), "heartbeat"]
    plc = Connection(
        make_link(load_io(io), io.parent, io.parent),
        [points[n] for n in ours],
        [*points.values()],
        30,
    )
    written = []
    async with Service(bundle, io, link=None if wired else SimulatedLink(plant)) as service:
        await service.execute(Request(command="arm"))
        for index in range(1 + CYCLES):  # the first cycle only advises
            await service.run(1)
            if index and service.last.mode != "control":
                sys.exit(f"{service.last.mode}: {service.last.trouble}")
            written.extend(service.last.written.values())
            if wired:
                for name, sample in zip(ours, (await plc.read()).values(), strict=True):
                    plant.write(name, sample.value.item())
                await plc.write({points[n]: Output(value) for n, value in plant.tags.items()})
    await plc.close()
    return np.array(written)


def main(modules: str, bundle: str, folder: Path) -> None:
    wired, direct = (SimulatedDcs(simulator("supply-chain")) for _ in range(2))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    subprocess.run(CERTIFY, cwd=folder, check=True, capture_output=True)
    os.environ.update(PLANT_PASSWORD=secrets.token_hex(), NODE_PATH=f"{modules}/node_modules")
    command = ["node", Path(__file__).with_suffix(".js"), folder, str(port)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as node:
        try:
            with node.stdin:
                json.dump(wired.tags, node.stdin)
            certificate = next(line for line in node.stdout if line.startswith("ready "))[
                6:
            ].strip()
            table = (
                f'[service]\nport = 0\n[opcua]\nurl = "opc.tcp://127.0.0.1:{port}"\ntimeout = 30\n'
                'certificate = "client.pem"\nprivate_key = "client-key.pem"\nuser = "mpc"\n'
                f'password = {{ env = "PLANT_PASSWORD" }}\nserver_certificate = "{certificate}"'
            )
            io, found = folder / "IO.toml", []
            for plant, tables, spell in [
                (wired, table, lambda name: json.dumps(address(name))),
                (direct, '[service]\nport = 0\n[simulator]\nname = "supply-chain"', json.dumps),
            ]:
                text = format_io_file(plant.simulator.plant, tables, spell, "1ms")
                io.write_text(text.replace("[loop]", '[loop]\ndeadline = "60s"'))
                found.append(asyncio.run(moves(bundle, io, plant, wired=plant is wired)))
        finally:
            node.kill()
    print(
        f"{CYCLES} cycles in control, within {np.abs(found[0] - found[1]).max():.1e} of in-process"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2], Path(scratch))
