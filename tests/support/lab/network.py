"""A head node, a router and two racks, in network namespaces of their own."""

import ctypes
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from scapy.layers.inet6 import ICMPv6ND_RA, IPv6
from scapy.layers.l2 import Ether

from tests.support.daemon import wait_for
from tests.support.packets import mac

RACKS = (100, 222)
NET = "192.168.100"  # Rack 100's subnet.
DIE_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"]

_CLONE_NEWNET = 0x40000000
_ETH_P_IPV6 = 0x86DD


class Host:
    """An unnamed namespace, which goes when its processes do."""

    def __init__(self, cleanup):
        self._cleanup = cleanup
        self.prefix = []
        self.pid = self.spawn("unshare", "--net", "--uts", "sleep", "infinity").pid
        wait_for(lambda: Path(f"/proc/{self.pid}/comm").read_text() == "sleep\n", "a namespace")
        self.prefix = ["nsenter", "-t", str(self.pid), "--net", "--uts", *DIE_WITH_PARENT]
        self.sh("ip link set dev lo up")

    def sh(self, script):
        return subprocess.run(
            [*self.prefix, "sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def spawn(self, *command, log=None):
        prefix = self.prefix or DIE_WITH_PARENT
        with open(log or "/dev/null", "w") as output:
            process = subprocess.Popen(
                [*prefix, *map(str, command)], stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process

    def inside(self, work):
        """Calls it in a thread that has joined this namespace."""

        def join_and_work():
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
            return work()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(join_and_work).result()

    def socket(self, *args):
        return self._cleanup.enter_context(self.inside(lambda: socket.socket(*args)))

    def cable(self, name, other, other_name):
        self.sh(f"ip link add name {name} type veth peer name {other_name} netns {other.pid}")
        # A veth leaves UDP checksums unfinished, which a client that reads raw packets rejects.
        for host, device in ((self, name), (other, other_name)):
            host.sh(f"ethtool -K {device} tx off; ip link set dev {device} up")


class Lab:
    """Rack N is 192.168.N.0/24 on the router's bridge N, whose name dhcrelay sends as circuit id."""

    def __init__(self, directory, cleanup, head=None):
        self.directory = directory
        self._cleanup = cleanup
        self._ports = 0
        self.head, self.router = head or Host(cleanup), Host(cleanup)
        self.head.cable("head0", self.router, "uplink")
        self.head.sh("ip addr add 10.64.0.9/24 dev head0")
        self.router.sh(
            "ip link add name core address 02:00:00:ff:00:01 type bridge; ip link set dev uplink master core;"
            "ip addr add 10.64.0.1/24 dev core; ip link set dev core up;"
            "echo 1 >/proc/sys/net/ipv4/ip_forward"
        )
        for rack in RACKS:
            self.router.sh(
                f"ip link add name {rack} address 02:00:00:ff:00:{rack:02x} type bridge;"
                f"ip addr add 192.168.{rack}.1/24 dev {rack}; ip link set dev {rack} up"
            )
            self.head.sh(f"ip route add 192.168.{rack}.0/24 via 10.64.0.1")
        self._start_relay(RACKS)

    def replace_relay(self, command):
        self._stop_relay()
        self._run_relay(command)

    def rename_bridges(self, *names):
        """Changes the racks' circuit ids."""
        self._stop_relay()
        for renaming in (
            [(rack, f"was{rack}") for rack in RACKS],
            [(f"was{rack}", name) for rack, name in zip(RACKS, names, strict=True)],
        ):
            for old, new in renaming:
                self.router.sh(f"ip link set dev {old} down; ip link set dev {old} name {new} up")
        self._start_relay(names)

    def _start_relay(self, bridges):
        downstream = [word for bridge in bridges for word in ("-id", bridge)]
        self._run_relay(["dhcrelay", "-4", "-a", "-iu", "core", *downstream, "10.64.0.9"])

    def _stop_relay(self):
        self._relay.kill()
        self._relay.wait()

    def _run_relay(self, command):
        log = self.directory / "dhcrelay.log"
        self._relay = self.router.spawn(command[0], "-d", "--no-pid", *command[1:], log=log)
        wait_for(lambda: "Socket/fallback" in log.read_text(), log.read_text)

    def plug_in(self, bridge, mac):
        """A new machine with eth0 on a rack's bridge, or on "core", the head node's own link."""
        machine, port = Host(self._cleanup), self._next_port()
        self.router.cable(port, machine, "eth0")
        self.router.sh(f"ip link set dev {port} master {bridge}")
        machine.sh(f"ip link set dev eth0 address {mac}")
        return machine

    def routed_tap(self, rack, name):
        """A port that dhcrelay can listen on, and so name as circuit id: for that it needs an address."""
        self.router.sh(f"ip addr add 192.168.{rack}.1/32 dev {self.tap(rack, name)}")

    def tap(self, rack, name=None):
        """A switch port for QEMU."""
        port = name or self._next_port()
        self.router.sh(f"ip tuntap add dev {port} mode tap; ip link set dev {port} master {rack} up")
        self._answer_router_solicitations(rack)
        return port

    def _next_port(self):
        self._ports += 1
        return f"port{self._ports}"

    def _answer_router_solicitations(self, rack):
        """Otherwise iPXE waits 16 s for an IPv6 router, long after DHCP is done."""
        sock = self.router.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ETH_P_IPV6))
        sock.bind((str(rack), _ETH_P_IPV6))
        sock.settimeout(0.2)
        advert = bytes(
            Ether(src=f"02:00:00:ff:00:{rack:02x}", dst="33:33:00:00:00:01")
            / IPv6(src="fe80::1", dst="ff02::1", hlim=255)
            / ICMPv6ND_RA(prf=0, routerlifetime=0)
        )
        stop = threading.Event()

        def answer():
            while not stop.is_set():
                with suppress(TimeoutError):
                    if sock.recv(2048)[54:55] == b"\x85":  # ICMPv6 type 133
                        sock.send(advert)

        thread = threading.Thread(target=answer)
        thread.start()
        self._cleanup.callback(thread.join)
        self._cleanup.callback(stop.set)


def static_hosts(lab, first, last):
    """One machine in rack 100 that has all of these addresses."""
    lab.plug_in(100, mac(250)).sh(
        f"for host in $(seq {first} {last}); do ip addr add {NET}.$host/24 dev eth0; done;"
        f"ip route add default via {NET}.1"
    )
