"""Floods one /24 with mangled packets and strangers' DISCOVERs, then leases a real node.

It runs booter, and dnsmasq beside it if that is installed, each in a network namespace of its own.
Run it as root, from the repository: .venv/bin/python -m bench.flood
"""

import json
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from booter.cli.client import ask
from tests.support.packets import UEFI, Seen, mac, packet
from tests.support.sites import SERVER, network, site, write_site

COUNT, RATE = 60_000, 6000
MAX_GROWTH_MB, MAX_LOG_MB = 50, 5
RELAY = "192.168.100.1"


def start_booter(directory):
    server = f'listen = "{SERVER}"\napi = "{SERVER}:8067"'
    no_ping = "[leases]\nping_check = false"  # dnsmasq runs with --no-ping.
    file = write_site(directory, site(network("admin_rack_100", "192.168.100"), no_ping, server=server))
    return [sys.executable, "-m", "booter", "-c", file, "serve"]


def start_dnsmasq(directory):
    flags = "--no-daemon --conf-file= --port=0 --no-ping --bind-interfaces --interface=head --log-facility=-"
    return [
        "dnsmasq",
        *flags.split(),
        f"--dhcp-leasefile={directory}/leases",
        "--dhcp-range=192.168.100.2,192.168.100.254,255.255.255.0",
    ]


def flood():
    chance, good = random.Random(4), packet("discover", mac(1), giaddr=RELAY, circuit="100", options=UEFI)
    for _ in range(COUNT):
        data = bytearray(good)
        for _ in range(chance.randint(1, 12)):
            data[chance.randrange(len(data))] = chance.randrange(256)
        yield bytes(data[: chance.randrange(len(data))] if chance.random() < 0.2 else data)
    for number in range(COUNT):
        yield good[:28] + (0x02AA00000000 + number).to_bytes(6) + good[34:]


def lease_ms(sock, number):
    """None if no ACK came within 2 s. Nothing is sent twice."""
    node, fields = mac(number), {"giaddr": RELAY, "circuit": "100", "options": UEFI}
    waited, data = 0.0, packet("discover", node, **fields)
    for kind in ("offer", "ack"):
        began, answer = time.perf_counter(), b""
        sock.sendto(data, (SERVER, 67))
        try:
            while answer[28:34] != data[28:34]:
                answer = sock.recv(4096)
        except TimeoutError:
            return None
        waited += time.perf_counter() - began
        if (reply := Seen(answer)).kind != kind:
            return None
        data = packet("request", node, ip=reply.ip, server=SERVER, **fields)
    return round(waited * 1000, 1)


def megabytes(pid, key):
    lines = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(lines[key].split()[0]) * 1024 / 1e6


def measure(name, directory):
    """Within a new namespace, where the server has a second one across a veth."""
    log = directory / "log"
    command = {"booter": start_booter, "dnsmasq": start_dnsmasq}[name](directory)
    set_up = (
        "until ip link set dev head up 2>/dev/null; do sleep 0.1; done; ip link set dev lo up;"
        f'ip addr add {SERVER}/24 dev head; ip route add default dev head; exec "$@"'
    )
    with log.open("w") as stream:
        server = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", set_up, "-", *command], stdout=stream, stderr=stream
        )
    try:
        time.sleep(0.5)
        subprocess.run(
            f"ip link add name rack type veth peer name head netns {server.pid}; ip link set dev rack up;"
            f"ip addr add {RELAY}/24 dev rack; ip route add default dev rack",
            shell=True,
            check=True,
        )
        sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        sock.bind((RELAY, 67))
        sock.settimeout(2)
        if not any(lease_ms(sock, 2) for _ in range(10)):
            sys.exit(f"{name} did not start:\n{log.read_text()}")
        packets, memory, logged = list(flood()), megabytes(server.pid, "VmRSS"), log.stat().st_size
        began = time.perf_counter()
        for index, data in enumerate(packets):
            if index % 20 == 0:
                time.sleep(max(0, began + index / RATE - time.perf_counter()))
                drain(sock)
            sock.sendto(data, (SERVER, 67))
        rate = len(packets) / (time.perf_counter() - began)
        lease = lease_ms(sock, 0xBEEF)
        time.sleep(2)
        udp = Path(f"/proc/{server.pid}/net/udp").read_text().splitlines()[1:]
        refusals = ask(directory / "state", "GET", "/v1/status")["refusals"] if name == "booter" else {}
        return {
            "packets/s": round(rate),
            "dropped": sum(int(line.split()[-1]) for line in udp) + refusals.get("overloaded", 0),
            "lease ms": lease,
            "peak growth MB": round(megabytes(server.pid, "VmHWM") - memory, 1),
            "log MB": round((log.stat().st_size - logged) / 1e6, 1),
            "state MB": round(sum(each.stat().st_size for each in directory.glob("state/*")) / 1e6, 1),
        }
    finally:
        server.terminate()
        server.wait()


def drain(sock):
    sock.setblocking(False)
    try:
        while True:
            sock.recv(1)
    except BlockingIOError:
        sock.settimeout(2)


def main():
    results = {}
    for name in ["booter", *(["dnsmasq"] if shutil.which("dnsmasq") else [])]:
        inside = ["unshare", "--net", sys.executable, "-m", "bench.flood", name]
        results[name] = json.loads(subprocess.run(inside, stdout=subprocess.PIPE, check=True).stdout)
    ours, peer = results["booter"], results.get("dnsmasq", {})
    print(f"{'':16}{'booter':>10}{'dnsmasq':>10}{'ratio':>10}")
    for key, value in ours.items():
        ratio = f"{value / peer[key]:.2f}" if value and (peer.get(key) or 0) >= 1 else "-"
        print(f"{key:16}{value!s:>10}{peer.get(key, '-')!s:>10}{ratio:>10}")
    is_met = ours["lease ms"] and ours["peak growth MB"] < MAX_GROWTH_MB and ours["log MB"] < MAX_LOG_MB
    sys.exit(
        0 if is_met else f"missed: a lease, under {MAX_GROWTH_MB} MB of growth and {MAX_LOG_MB} MB of log"
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            sys.exit("run this without arguments; it makes the namespaces")
        with tempfile.TemporaryDirectory() as temporary:
            print(json.dumps(measure(sys.argv[1], Path(temporary))))
    else:
        main()
