"""Asks which of 1,000 racks with 50,000 nodes have room, by the route and by the command.

Beside it, if installed, Kea lists its counters for as many subnets and leases. It all runs in a
network namespace of its own. Run it as root, from the repository: .venv/bin/python -m bench.racks
"""

import compileall
import json
import shutil
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from booter.cli.client import ask
from tests.support.daemon import Daemon, wait_for
from tests.support.needs import REPOSITORY
from tests.support.sites import loopback_site, network, node

RACKS, PER_RACK, RUNS = 1000, 50, 15
TARGET_MS = 200
PURPOSES = {"admin": 16, "manta": 32}
QUESTION = ["racks", "--network", "manta", "--free", "100", "--json"]


def prefix(purpose, rack):
    return f"10.{PURPOSES[purpose] + rack // 256}.{rack % 256}"


def machines():
    for rack in range(RACKS):
        for slot in range(PER_RACK):
            yield rack, 10 + slot, (0x02AA00000000 + rack * 256 + slot).to_bytes(6).hex(":")


def median_ms(call):
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return round(statistics.median(times) * 1000)


def measure_booter(directory, stack):
    sections = [
        network(f"{each}_rack_{rack}", prefix(each, rack)) for each in PURPOSES for rack in range(RACKS)
    ]
    daemon = Daemon(directory, loopback_site(*sections))
    stack.callback(daemon.stop)
    daemon.stop()
    rows = [
        (f"{prefix(each, rack)}.{host}", kind, mac, f"{prefix(each, rack)}.0/24", f"{each}_rack_{rack}")
        for rack, host, mac in machines()
        for each, kind in (("admin", "lease"), ("manta", "allocated"))
    ]
    with closing(sqlite3.connect(daemon.state / "booter.db")) as database, database:
        database.executemany("INSERT INTO addresses VALUES (?, ?, ?, ?, ?, 0, 0)", rows)
    daemon.start()
    assert [each["free"] for each in daemon.json(*QUESTION[:-1])] == [253 - PER_RACK] * RACKS

    def command(*flags):
        line = [Path(sys.executable).with_name("booter"), *flags]
        return median_ms(lambda: subprocess.run(line, stdout=subprocess.DEVNULL, check=True))

    declared = [node(f"r{rack}-{host}", mac) for rack, host, mac in machines()]
    (directory / "declared.toml").write_text(loopback_site(*sections, *declared))
    return {
        "the route": median_ms(lambda: ask(daemon.state, "GET", "/v1/racks?network=manta&free=100")),
        "the command, with --state-dir": command("--state-dir", daemon.state, *QUESTION),
        "the command, with the site file": command("-c", daemon.site_file, *QUESTION),
        "the same, every node declared": command("-c", directory / "declared.toml", *QUESTION),
    }


def measure_kea(directory, stack):
    control, leases = directory / "kea.sock", directory / "leases.csv"
    header = "address,hwaddr,client_id,valid_lifetime,expire,subnet_id,fqdn_fwd,fqdn_rev,hostname,state"
    until = int(time.time()) + 86400
    rows = [
        f"{prefix('admin', rack)}.{host},{mac},,86400,{until},{rack + 1},0,0,,0,"
        for rack, host, mac in machines()
    ]
    leases.write_text("\n".join([f"{header},user_context", *rows, ""]))
    subnets = [f"{prefix('admin', rack)}.0/24" for rack in range(RACKS)]
    settings = {
        "control-socket": {"socket-type": "unix", "socket-name": str(control)},
        "lease-database": {"type": "memfile", "name": str(leases), "lfc-interval": 0},
        "subnet4": [
            {"id": at + 1, "subnet": each, "pools": [{"pool": each}]} for at, each in enumerate(subnets)
        ],
    }
    (directory / "kea.json").write_text(json.dumps({"Dhcp4": settings}))
    env = dict.fromkeys(["KEA_PIDFILE_DIR", "KEA_LOCKFILE_DIR"], str(directory))
    log = stack.enter_context((directory / "kea.log").open("w"))
    kea = subprocess.Popen(
        [shutil.which("kea-dhcp4"), "-c", directory / "kea.json"], env=env, stdout=log, stderr=log
    )
    stack.callback(kea.wait)
    stack.callback(kea.terminate)
    wait_for(control.exists, "Kea")

    def counters():
        with socket.socket(socket.AF_UNIX) as sock:
            sock.connect(str(control))
            sock.sendall(b'{"command": "statistic-get-all"}')
            return json.load(sock.makefile())["arguments"]

    assert counters()[f"subnet[{RACKS}].assigned-addresses"][0][0] == PER_RACK
    return median_ms(counters)


def main():
    compileall.compile_dir(REPOSITORY / "booter", quiet=1)  # as pip does when it installs
    subprocess.run(["ip", "link", "set", "dev", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        ours = measure_booter(Path(temporary), stack)
        kea = measure_kea(Path(temporary), stack) if shutil.which("kea-dhcp4") else None
    print(f"{'':34}{'ms':>8}{'to Kea':>8}")
    for name, ms in (ours | {"Kea's statistic-get-all": kea}).items():
        print(f"{name:34}{ms or '-':>8}{f'{ms / kea:.1f}' if kea else '-':>8}")
    missed = [name for name, ms in ours.items() if ms > TARGET_MS]
    sys.exit(f"over {TARGET_MS} ms: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex()] == ["lo"] and sys.argv[1:] == ["inside"]:
        main()
    else:
        sys.exit(
            subprocess.run(["unshare", "--net", sys.executable, "-m", "bench.racks", "inside"]).returncode
        )
