"""The ping check with real ICMP, between network namespaces."""

import asyncio
import socket

import pytest

from booter.model.addresses import Ip
from booter.ping import IcmpPinger
from tests.support.lab.clients import udhcpc
from tests.support.lab.network import NET, static_hosts
from tests.support.needs import need_programs
from tests.support.packets import UEFI, Seen, mac, packet
from tests.support.sites import SERVER, network, node, ranges, two_racks

WITHOUT_NET_RAW = ["setpriv", "--bounding-set", "-net_raw"]
ALLOW_DATAGRAM_PINGS = "echo 0 0 >/proc/sys/net/ipv4/ping_group_range"


def offers(lab, count):
    """Sends that many new machines' DISCOVERs at once, as a second relay of rack 100."""
    lab.router.sh(f"ip addr add {NET}.2/24 dev 100")
    sock = lab.router.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # dhcrelay has the port on every address.
    sock.bind((f"{NET}.2", 67))
    sock.settimeout(20)
    for number in range(1, count + 1):
        sock.sendto(packet("discover", mac(number), giaddr=f"{NET}.2", options=UEFI), (SERVER, 67))
    return [Seen(sock.recv(4096)).ip for _ in range(count)]


@pytest.mark.parametrize("kind", ["raw", "datagram"])
def test_a_rack_of_new_machines_is_offered_none_of_sixty_static_addresses(lab, start_daemon, kind):
    static_hosts(lab, 10, 69)
    prefix = lab.head.prefix
    if kind == "datagram":
        lab.head.sh(ALLOW_DATAGRAM_PINGS)
        prefix = [*prefix, *WITHOUT_NET_RAW]
    start_daemon(two_racks(rack_100=ranges(NET, 10, 109)), prefix=prefix)

    assert sorted(offers(lab, 40), key=Ip.parse) == [f"{NET}.{host}" for host in range(70, 110)]


def test_a_router_that_answers_every_ping_is_named_and_drains_nothing(lab, start_head):
    lab.router.sh(f"ip route add local {NET}.0/24 dev lo")
    daemon = start_head(two_racks())

    assert len(set(offers(lab, 40))) == 40

    daemon.logged("warning", f"the router at {NET}.1")
    for subject in (["--rack", "100"], [mac(1)]):
        assert f"the router at {NET}.1" in " ".join(daemon.run("explain", *subject).stdout.split())
    assert daemon.json("explain", "--rack", "222")["warnings"] == []


def test_a_head_without_the_right_to_ping_says_so_and_serves_its_known_nodes(lab, start_daemon):
    text = two_racks(node("cn1", mac(1), f'ip = "{NET}.5"'))
    daemon = start_daemon(text, prefix=[*lab.head.prefix, *WITHOUT_NET_RAW])
    daemon.logged("warning", "no new address is given out", "CAP_NET_RAW", "ping_check = false")

    assert udhcpc(lab, lab.plug_in(100, mac(1))).lease()["ip"] == f"{NET}.5"
    newcomer = udhcpc(lab, lab.plug_in(100, mac(2)))
    daemon.logged("refused", mac(2), "cannot open an ICMP socket")
    assert "CAP_NET_RAW" in daemon.run("explain", mac(2)).stdout

    daemon.reload(text + "[leases]\nping_check = false")
    assert newcomer.lease()["ip"].startswith(NET)


def test_a_ping_that_the_heads_firewall_stops_is_not_taken_for_silence(lab, start_head):
    need_programs({"nft": "nftables"})
    lab.head.sh(
        "nft 'add table own; add chain own out { type filter hook output priority 0; };"
        "add rule own out icmp type echo-request drop'"
    )
    daemon = start_head(two_racks())

    udhcpc(lab, lab.plug_in(100, mac(1)))

    daemon.logged("refused", mac(1), "booter cannot ping", "firewall")


@pytest.mark.parametrize("kind", ["raw", "datagram"])
def test_allocate_skips_an_ipv6_address_that_answers(lab, start_head, kind):
    if kind == "datagram":
        lab.head.sh(ALLOW_DATAGRAM_PINGS)
    lab.head.sh("ip addr add 2001:db8::9/64 dev head0 nodad")
    lab.plug_in("core", mac(250)).sh(
        "for host in a b d; do ip addr add 2001:db8::$host/64 dev eth0 nodad; done"
    )
    storage = '[networks.storage]\nsubnet = "2001:db8::/64"\n'
    daemon = start_head(two_racks(storage + 'ranges = [{ start = "2001:db8::a", end = "2001:db8::d" }]'))

    def allocate(nic):
        return daemon.run("allocate", nic, "--network", "storage", "--rack", "100")

    assert "2001:db8::c" in allocate(mac(1)).stdout
    assert "pool-exhausted" in allocate(mac(2)).stderr


def test_a_network_that_the_head_has_no_route_to_still_gives_addresses(start_head):
    daemon = start_head(two_racks(network("manta_rack_100", "172.20.100")))
    assert daemon.json("allocate", mac(1), "--network", "manta", "--rack", "100")["addresses"]


@pytest.mark.parametrize("kind", ["raw", "datagram"])
def test_hosts_on_the_heads_own_link_are_heard_among_hundreds_of_absent_ones(lab, kind, monkeypatch):
    """Each request to an absent neighbour stays in the send buffer until ARP gives up."""
    if kind == "datagram":
        lab.head.sh(ALLOW_DATAGRAM_PINGS)
    monkeypatch.setattr("booter.ping._BUFFER_BYTES", 212_992)  # This is Linux's usual net.core.wmem_max.
    lab.head.sh("ip addr add 10.66.0.1/22 dev head0")
    present = {f"10.66.{third}.77" for third in range(3)}
    lab.plug_in("core", mac(250)).sh(";".join(f"ip addr add {ip}/22 dev eth0" for ip in present))
    asked = [Ip(Ip.parse("10.66.0.2") + offset) for offset in range(600)]

    async def ping_all():
        pinger = IcmpPinger()
        try:
            return await asyncio.gather(*map(pinger.answers, asked))
        finally:
            pinger.close()

    answers = lab.head.inside(lambda: asyncio.run(ping_all()))

    assert {str(ip) for ip, answer in zip(asked, answers, strict=True) if answer} == present
