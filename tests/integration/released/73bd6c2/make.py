"""Makes the files beside it, by driving the daemon and the commands of commit 73bd6c2 on loopback.

Run it in a checkout of that commit, whose `booter` and `tests.support` it uses. README.md has the command.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import booter
from tests.support.cnapi import Cnapi
from tests.support.daemon import Daemon
from tests.support.machines import Machine
from tests.support.napi import Napi
from tests.support.packets import IPXE, UEFI, mac, option82
from tests.support.postgres import Postgres, program, sql
from tests.support.relay import Relay
from tests.support.triton import LINUX, Triton, module, script_name

HERE = Path(__file__).resolve().parent
ARM = [("vendor_class_id", b"PXEClient:Arch:00011:UNDI:003000"), (93, b"\0\x0b")]
# PGHOST says where the server is, so that the replica names no directory.
DATABASE = "postgresql://booter@/booter"


def with_uuid(number):
    """The options of the firmware and of iPXE."""
    uuid = (97, b"\0" + bytes(range(number, number + 16)))
    return [*UEFI, uuid], [*IPXE, uuid]


def fill(daemon, cleanup):
    def plugged(number, port=None, switch="tor-a"):
        relay = Relay(daemon.dhcp, "127.65.100.1")
        cleanup.callback(relay.sock.close)
        relay.info = option82(f"Ethernet{port or number}", switch)
        return Machine(daemon, relay, mac(number))

    def command(*words):
        result = daemon.run(*words)
        assert result.returncode == 0, result.stderr

    plugged(1).install()
    assert plugged(2).script() == "installer"
    plugged(3).lease()

    (hosts := daemon.directory / "hosts.csv").write_text(f"hostname,mac,ip\ndb1,{mac(4)},127.65.100.104\n")
    command("import", hosts)

    first_nic, second_nic = plugged(5), plugged(0x55, 5, "tor-b")
    assert first_nic.script(*with_uuid(0x50)) == "installer"
    assert first_nic.fetch(first_nic.args["done"], "POST").status == 200
    assert second_nic.script(*with_uuid(0x50)) == "disk"

    plugged(6).install()
    command("boot", mac(6), "rescue")
    assert plugged(6).boot() == "rescue"

    plugged(7).install()
    command("boot", mac(7), "rescue", "--once")

    plugged(8).install()
    command("boot", mac(8), "installer")

    plugged(9).lease(UEFI)
    command("boot", mac(9), "local")

    arm = plugged(0x0A)
    assert arm.script(ARM, [*ARM, *IPXE[2:]]) == "installer"
    assert arm.fetch(arm.args["done"], "POST").status == 200

    plugged(0x0B).install()
    assert plugged(0x0C, 11).boot() == "disk"

    decliner = plugged(0x0D)
    decliner.lease()
    decliner.relay.send("decline", decliner.mac, options=(), ip=decliner.ip, server=daemon.address)
    daemon.logged(" decline ")
    decliner.lease()

    plugged(0x0E).lease(UEFI)

    plugged(0x0F).install()
    command("boot", mac(0x0F), "installer")
    assert plugged(0x0F).script() == "installer"

    plugged(0x10).install()
    command("boot", "spare", "installer")

    command("allocate", mac(1), "--network", "manta", "--key", "job-1")
    command("allocate", mac(0x20), "--network", "manta")
    command("bind", mac(0x20), "--host", mac(1))
    command("allocate", mac(0x21), "--network", "manta")


def start(cleanup, database=None):
    directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    shutil.copy(HERE / "answers.j2", directory)
    daemon = Daemon(directory, (HERE / "booter.toml").read_text(), database=database)
    cleanup.callback(daemon.stop)
    fill(daemon, cleanup)
    return daemon


def keep(state, *names):
    for name in names:
        assert not (state / f"{name}-wal").exists()
        shutil.copyfile(state / name, HERE / name)


def write_json(name, document):
    (HERE / name).write_text(json.dumps(document, indent=1) + "\n")


def on_sqlite(cleanup):
    daemon = start(cleanup)
    (HERE / "booter.backup").unlink(missing_ok=True)
    daemon.json("backup", HERE / "booter.backup")
    nodes = daemon.json("nodes")
    write_json("nodes.json", nodes)
    macs = [node["mac"] for node in nodes if node["mac"]]
    timelines = {address: daemon.json("explain", address)["events"] for address in macs}
    write_json(
        "timelines.json",
        {
            address: [f"{step['time']} {step['event']}" for step in steps]
            for address, steps in timelines.items()
        },
    )
    daemon.stop()
    keep(daemon.state, "booter.db", "journal.db")


def on_postgres(cleanup):
    server = Postgres(cleanup)
    sql(server.admin_url(), "CREATE DATABASE booter OWNER booter")
    os.environ["PGHOST"] = str(server.directory)
    daemon = start(cleanup, DATABASE)
    daemon.stop()
    keep(daemon.state, "replica.db")
    command = [program("pg_dump"), "--inserts", "--no-owner", "--no-privileges", DATABASE]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    statements = [line for line in lines if line and not line.startswith(("--", "\\"))]
    (HERE / "postgres.sql").write_text("\n".join(statements) + "\n")


def with_triton(cleanup):
    napi, cnapi = Napi(), Cnapi()
    cleanup.callback(napi.close)
    cleanup.callback(cnapi.close)
    dc = Triton(Path(cleanup.enter_context(tempfile.TemporaryDirectory())), napi, cnapi, cleanup)
    dc.add_server(1, boot_modules=[module("etc/motd")])
    dc.add_server(2, tag="admin_rack_2", platform=LINUX)
    dc.start()
    dc.boot(1)
    dc.boot(2, rack=2)
    write_json("triton-scripts.json", {mac(number): dc.text(script_name(mac(number))) for number in (1, 2)})
    dc.daemon.stop()
    keep(dc.state, "napi-cache.db")


if __name__ == "__main__":
    commit = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True).stdout
    if not commit.startswith(HERE.name) or Path(booter.__file__).parent.parent != Path.cwd():
        sys.exit(f"Run this in a checkout of {HERE.name}, with PYTHONPATH=. set.")
    for make in (on_sqlite, on_postgres, with_triton):
        with ExitStack() as stack:
            make(stack)
