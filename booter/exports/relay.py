"""Each rack's DHCP relay, in its vendor's words. Only dhcrelay's have been run."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from booter.model.lookup import natural_order
from booter.model.network import Network, Rack
from booter.model.node import Port
from booter.model.rules import Rule
from booter.model.site import Site
from booter.model.topology import Topology

UNKNOWN_VLAN = "<VLAN>"  # Pasting this fails, where a guess might configure another interface.
UNKNOWN_SWITCH = "<SWITCH>"


class _Relay(Struct, frozen=True):
    rack: str
    helpers: list[str]
    networks: list[Network]
    named: Sequence[str]  # the interfaces towards the nodes, if the operator gave them
    uplinks: Sequence[str]
    ports: list[Port]  # the declared ones that may be in this rack
    naming_rules: list[Rule]  # those that may apply in this rack

    def expressions_for(self, key: str) -> list[str]:
        """Returns what the naming rules expect of an id, as text or as hex."""
        return [
            expression.text
            for rule in self.naming_rules
            for own_key, expression in rule.expressions.items()
            if own_key.removesuffix("_hex") == key
        ]

    def interfaces(self, prefix: str) -> Sequence[str]:
        return self.named or list(
            dict.fromkeys(f"{prefix}{network.vlan_id or UNKNOWN_VLAN}" for network in self.networks)
        )


def _dhcrelay(relay: _Relay) -> Iterator[str]:
    flags = [f"-iu {name}" for name in relay.uplinks]
    if flags:
        flags += [f"-id {name}" for name in relay.interfaces("vlan")]
    else:  # It takes replies only on interfaces that it listens on.
        yield "# This relays from every interface. Narrow that with --uplink and --interface."
    yield " ".join(["dhcrelay -4 -a", *flags, *relay.helpers])


def _dnsmasq(relay: _Relay) -> Iterator[str]:
    for network in relay.networks:
        for helper in relay.helpers:
            yield f"dhcp-relay={network.gateways[0] if network.gateways else '<ADDRESS>'},{helper}"


def _cisco_ios(relay: _Relay) -> Iterator[str]:
    yield "ip dhcp relay information option"
    for name in relay.interfaces("Vlan"):
        yield f"interface {name}"
        yield from (f" ip helper-address {helper}" for helper in relay.helpers)


def _cisco_nxos(relay: _Relay) -> Iterator[str]:
    yield from ("feature dhcp", "ip dhcp relay", "ip dhcp relay information option")
    for name in relay.interfaces("Vlan"):
        yield f"interface {name}"
        yield from (f"  ip dhcp relay address {helper}" for helper in relay.helpers)


def _arista(relay: _Relay) -> Iterator[str]:
    if tells_port := bool(relay.ports or relay.expressions_for("circuit_id")):
        yield "! This sets no circuit id, since the site names nodes by the port that is in it."
    yield "ip dhcp relay information option"
    for name in relay.interfaces("Vlan"):
        yield f"interface {name}"
        yield from (f"   ip helper-address {helper}" for helper in relay.helpers)
        if not tells_port:
            yield f"   ip dhcp relay information option circuit-id {relay.rack}"


def _junos(relay: _Relay) -> Iterator[str]:
    start = "set forwarding-options dhcp-relay"
    yield from (f"{start} server-group booter {helper}" for helper in relay.helpers)
    yield f"{start} group booter active-server-group booter"
    # A declared port matches with or without the switch's name in front, but a rule must match the whole id.
    expressions = relay.expressions_for("circuit_id")
    prefix = " prefix host-name" if not expressions or any(map(_expects_prefix, expressions)) else ""
    yield f"{start} group booter relay-option-82 circuit-id{prefix}"
    yield from (f"{start} group booter interface {name}" for name in relay.interfaces("irb."))


def _expects_prefix(expression: str) -> bool:
    """Says whether it has a colon before the name of a Junos port, such as ge-0/0/5 or ae5."""
    text = re.sub(r"\(\?P?<\w+>|\(\?[a-zA-Z-]*:|\[\^?(?:\[:\w+:\]|[^\]])*\]", "", expression)
    return re.match(r"(?:(?!ae|/).)*:.*(?:ae|/)|(?:[0-9a-f]{2})+3a", text, re.IGNORECASE) is not None


def _cumulus(relay: _Relay) -> Iterator[str]:
    start = "nv set service dhcp-relay default"
    yield from (
        f"{start} interface {name}" for name in (*relay.interfaces("vlan"), *(relay.uplinks or ["<UPLINK>"]))
    )
    yield from (f"{start} server {helper}" for helper in relay.helpers)
    yield "nv config apply"


def _sonic(relay: _Relay) -> Iterator[str]:
    for name in relay.interfaces(""):
        yield f"config dhcp_relay ipv4 helper add {name.removeprefix('Vlan')} {' '.join(relay.helpers)}"


def _huawei(relay: _Relay) -> Iterator[str]:
    yield "dhcp enable"
    for name in relay.interfaces("Vlanif"):
        yield from (f"interface {name}", " dhcp select relay")
        yield from (f" dhcp relay server-ip {helper}" for helper in relay.helpers)
        yield " dhcp relay information enable"


def _mikrotik(relay: _Relay) -> Iterator[str]:
    remote_id = _remote_id(relay)
    setting = f" relay-info-remote-id={remote_id}" if remote_id else ""
    if remote_id == UNKNOWN_SWITCH:
        yield f"# Fill in {UNKNOWN_SWITCH} with each switch's name, as the nodes' ports have it."
    for name in relay.interfaces("vlan"):
        yield (
            f"/ip dhcp-relay add name=booter-{name} interface={name} dhcp-server={','.join(relay.helpers)} "
            f"add-relay-info=yes{setting} disabled=no"
        )


def _remote_id(relay: _Relay) -> str | None:
    """Returns the remote id to set: the rack's id, unless the site names nodes by that id."""
    if relay.expressions_for("remote_id"):
        return None
    named = {
        port.switch for port in relay.ports if not (port.rack_key or re.fullmatch(r"[\d.]+", port.switch))
    }
    return UNKNOWN_SWITCH if named - {relay.rack.lower()} else relay.rack


# Each with the character that starts its comments.
VENDORS: dict[str, tuple[str, Callable[[_Relay], Iterator[str]]]] = {
    "dhcrelay": ("#", _dhcrelay),
    "arista": ("!", _arista),
    "cisco-ios": ("!", _cisco_ios),
    "cisco-nxos": ("!", _cisco_nxos),
    "cumulus": ("#", _cumulus),
    "dnsmasq": ("#", _dnsmasq),
    "huawei": ("#", _huawei),
    "junos": ("#", _junos),
    "mikrotik": ("#", _mikrotik),
    "sonic": ("#", _sonic),
}


def relay_settings(
    vendor: str,
    site: Site,
    topology: Topology,
    only: Rack | None,
    interfaces: Sequence[str],
    uplinks: Sequence[str],
) -> Iterator[str]:
    """Yields the lines that set up the relay of every rack, or of `only` that one."""
    comment, render = VENDORS[vendor]
    racks = [only] if only else sorted(topology.racks.values(), key=lambda rack: natural_order(rack.id))
    if not racks:
        yield f"{comment} This site has no racks, so it needs no relay."
    ports = _ports_by_rack(site, topology)
    naming_rules = [rule for rule in site.rules.all if rule.hostname]
    for at, rack in enumerate(racks):
        networks = [network for network in topology.networks_in(rack) if network.dhcp]
        switches = f" ({', '.join(rack.switches)})" if rack.switches else ""
        subnets = ", ".join(str(network.subnet) for network in networks) or "no network gives leases"
        if at:
            yield ""
        yield f"{comment} Rack {rack.id}{switches}: {subnets}"
        if networks:
            helpers = [str(ip) for ip in rack.ip_helpers or (site.server.address,)]
            own_ports = [*ports[rack.key], *ports[None]]
            own_rules = [
                rule for rule in naming_rules if not rule.rack or topology.rack_named(rule.rack) is rack
            ]
            lines = list(
                render(_Relay(rack.id, helpers, networks, interfaces, uplinks, own_ports, own_rules))
            )
            if any(UNKNOWN_VLAN in line for line in lines):
                yield f"{comment} To fill in {UNKNOWN_VLAN}, give the network a vlan_id, or use --interface."
            yield from lines


def _ports_by_rack(site: Site, topology: Topology) -> defaultdict[str | None, list[Port]]:
    """Returns one declared port of each switch, by its rack's key. Those under None may be in any rack."""
    ports = defaultdict[str | None, list[Port]](list)
    for port in {port.switch: port for node in site.nodes.values() for port in node.ports}.values():
        rack = topology.rack_of_port(port)
        ports[rack.key if rack else None].append(port)
    return ports
