"""A node's `ports`."""

import re
from itertools import islice
from typing import Any

from booter.config import values
from booter.config.given_names import GivenNames, repadded
from booter.config.table import Faults, Table, key_path
from booter.model.addresses import switch_key
from booter.model.node import Port, is_vacancy
from booter.model.site import Site
from booter.relay82.ids import show_id

MAX_PORTS = 16
MAX_LISTED = 20


def read_ports(node: Table) -> tuple[Port, ...]:
    tables = list(node.tables("ports"))
    if "ports" in node and not 0 < len(tables) <= MAX_PORTS:
        node.fault(
            "ports", f'expected 1 to {MAX_PORTS}, such as {{ switch = "tor-1a", circuit_id = "swp7" }}'
        )
        return ()
    return tuple(filter(None, map(_read_port, tables)))


def _read_port(table: Table) -> Port | None:
    switch, rack = table.get("switch", values.name), table.get("rack", values.name)
    text, binary = table.get("circuit_id", _circuit_id), table.get("circuit_id_hex", _circuit_id_hex)
    table.finish()
    for one, other in (("switch", "rack"), ("circuit_id", "circuit_id_hex")):
        if (one in table) == (other in table):
            table.faults.add(table.path, f"give either {one} or {other}")
    if (circuit_id := text or binary) is None:
        return None
    circuit_id = circuit_id.removeprefix(f"{switch.lower()}:") if switch else circuit_id
    return (
        Port(switch_key(switch), circuit_id) if switch else Port.in_rack(rack, circuit_id) if rack else None
    )


def _circuit_id(value: Any) -> str:
    if not (text := values.name(value)).isascii():
        raise ValueError("a relay's text is ASCII; use circuit_id_hex for other bytes")
    return text.lower()


def _circuit_id_hex(value: Any) -> str:
    return show_id(values.hex_bytes(value)).lower()


def check_ports(site: Site, faults: Faults) -> None:
    if site.napi:
        problem = "with [napi], NAPI knows a node by its MAC alone"
        for rule in site.rules.all:
            if rule.hostname:
                faults.add(f"{rule.place}.hostname", f"{problem}; remove it")
        for node in site.nodes.values():
            if node.ports:
                faults.add(key_path("nodes", node.hostname, "ports"), f"{problem}; give its mac")
        return
    _check_names(site, faults)
    owners = {port: node for node in site.nodes.values() for port in node.ports}
    for port, node in owners.items():
        place, rack = key_path("nodes", node.hostname, "ports"), site.topology.rack_of_port(port)
        pinned = site.topology.network_at(node.pin) if node.pin else None
        if rack is None and port.rack_key:
            faults.add(place, "there is no such rack", port)
        elif rack and (other := owners.get(Port.in_rack(rack.id, port.circuit_id), node)) is not node:
            faults.add(place, f"given twice: {key_path('nodes', other.hostname)} is on this port too", port)
        elif rack and pinned and pinned.tag.rack_key != rack.key:
            faults.add(place, f"this is in rack {rack.id}, but the node's ip is in {pinned}", port)


def _check_names(site: Site, faults: Faults) -> None:
    """Finds the nodes that have only a name, and one that no rule can give to any machine."""
    # After another fault, a rack may be missing only because of that.
    rack_ids = None if faults.lines else [rack.id for rack in site.topology.racks.values()]
    rules = [GivenNames(rule, rack_ids) for rule in site.rules.all if rule.hostname]

    def is_given(hostname: str) -> bool:
        return any(hostname in names for names in rules)

    for node in site.nodes.values() if rules else ():
        if is_vacancy(node.mac) and not node.ports and not is_given(node.hostname):
            meant = next(filter(is_given, repadded(node.hostname)), None)
            remedy = f"did you mean {meant}?" if meant else "add its mac or ports"
            problem = f"no rule gives this name, so no machine would be this node; {remedy}"
            faults.add(key_path("nodes", node.hostname), problem)


def unknown_switches(site: Site) -> list[str]:
    """Where racks list their switches, one that none lists is most likely misspelt."""
    unknown = {
        port.switch: node
        for node in (site.nodes.values() if site.topology.has_switches else ())
        for port in node.ports
        if not (site.topology.rack_of_port(port) or re.fullmatch(r"[\d.]+", port.switch))
    }
    return [
        f"{key_path('nodes', node.hostname, 'ports')}: {switch} is in no rack's switches; is it spelt right?"
        for switch, node in islice(unknown.items(), MAX_LISTED)
    ]
