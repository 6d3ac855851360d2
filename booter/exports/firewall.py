"""An nftables table. It drops only what is booter's business, so that loading it locks nobody out."""

from collections.abc import Iterable, Iterator

from booter.model.addresses import Ip, Subnet
from booter.model.site import Site
from booter.model.topology import Topology

_FAMILIES = {4: "ip", 6: "ip6"}


def firewall_rules(site: Site, topology: Topology) -> Iterator[str]:
    networks = [network for pool in topology.pools.values() for network in pool.networks]
    sets = {
        f"pool_{purpose}": [network.subnet for network in pool.networks]
        for purpose, pool in topology.pools.items()
    }
    sets["site"] = [network.subnet for network in networks]
    leased = [network.subnet for network in networks if network.dhcp]
    if site.relay.trusted is not None:
        sets["dhcp"] = [*site.relay.trusted, *leased]
    shared = {
        site.server.address,
        *(ip for network in networks for ip in (*network.resolvers, *network.ntp_servers)),
    }
    shared |= {ip for rack in topology.racks.values() for ip in rack.ip_helpers}
    sets["shared"] = list(map(Subnet.of, sorted(shared)))
    sets["leased"] = leased
    families = sorted({4, *(network.family for network in networks)})

    yield "# The first two lines let this file replace its earlier self."
    yield from ("table inet booter", "delete table inet booter", "table inet booter {")
    for name, subnets in sets.items():
        set_families = [4] if name in ("dhcp", "leased") else families
        for family in set_families:
            yield from _set(f"{name}_v{family}", family, subnets)
    yield from _chain("input", _head_node_rules(site))
    yield from _chain("forward", _forward_rules(topology, families))
    yield "}"


def _set(name: str, family: int, subnets: Iterable[Subnet]) -> Iterator[str]:
    elements = [f"\t\t\t{subnet}," for subnet in dict.fromkeys(subnets) if subnet.is_v4 == (family == 4)]
    yield from (f"\tset {name} {{", f"\t\ttype ipv{family}_addr; flags interval; auto-merge")
    if elements:
        yield from ("\t\telements = {", *elements, "\t\t}")
    yield "\t}"


def _chain(hook: str, rules: Iterable[str]) -> Iterator[str]:
    yield from (f"\tchain {hook} {{", f"\t\ttype filter hook {hook} priority filter; policy accept;")
    yield from (f"\t\t{rule}" for rule in rules)
    yield "\t}"


def _head_node_rules(site: Site) -> Iterator[str]:
    """Yields the rules for booter's own ports. A port of 0 is chosen at each start, so it gets none."""
    server = site.server
    yield 'iif "lo" accept'
    if port := server.dhcp_port:
        if site.relay.trusted is None:
            yield f"udp dport {port} accept"
        else:  # A client on this link has no address yet, and one that renews is no relay.
            yield from (f"ip saddr {source} udp dport {port} accept" for source in ("0.0.0.0", "@dhcp_v4"))
            yield f"udp dport {port} drop"
    for protocol, port in (("udp", server.tftp_port), ("tcp", server.http_port)):
        if port:
            yield f"ip saddr @leased_v4 {protocol} dport {port} accept"
            yield f"ip daddr {server.address} {protocol} dport {port} drop"
    if (port := server.api[1]) and not (server.api[0] == "::1" or Ip.parse(server.api[0]).is_loopback):
        yield f'tcp dport {port} accept comment "the management API, which checks a token"'


def _forward_rules(topology: Topology, families: list[int]) -> Iterator[str]:
    yield "ct state established,related accept"
    for family in families:
        ip, suffix = _FAMILIES[family], f"v{family}"
        for purpose, pool in topology.pools.items():
            if family in pool.families:
                yield f"{ip} saddr @pool_{purpose}_{suffix} {ip} daddr @pool_{purpose}_{suffix} accept"
        yield f'{ip} daddr @shared_{suffix} accept comment "head nodes, resolvers and time servers"'
        yield f"{ip} saddr @shared_{suffix} accept"
        yield f"{ip} saddr @site_{suffix} {ip} daddr @site_{suffix} drop"
