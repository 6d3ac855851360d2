"""[nodes]."""

from collections.abc import Callable
from typing import Any

from booter.config import values
from booter.config.extras import read_extras
from booter.config.layouts import Layouts
from booter.config.table import Faults, Table, key_path
from booter.model.addresses import Ip, Mac
from booter.model.layout import with_boot_nic
from booter.model.site import Node, Site


def read_nodes(
    top: Table, platform: Callable[[Any], str], layouts: Layouts
) -> tuple[dict[Mac, Node], dict[Ip, str]]:
    """The nodes, and each pin with its place in the file."""
    nodes: dict[Mac, Node] = {}
    pinned: dict[Ip, str] = {}
    owners: dict[Mac, str] = {}
    for hostname, table in top.named_tables("nodes"):
        try:
            values.dns_name(hostname)
        except ValueError as error:
            table.faults.add(table.path, f"the node's name is its hostname, and this is {error}")
        mac = table.require("mac", values.mac, '"52:54:00:12:34:56"')
        pin = table.get("ip", values.ipv4)
        own_platform = table.get("platform", platform)
        args = table.get("args", values.kernel_args, "")
        layout, extras = layouts.of_node(table), read_extras(table)
        table.finish()
        if pin and pinned.setdefault(pin, table.path) != table.path:
            table.fault("ip", f"given twice, also in {pinned[pin]}", pin)
        if mac and mac in owners:
            table.fault("mac", f"given twice: {owners[mac]} has {mac} too", table.get("mac", str))
        elif mac:
            layout = with_boot_nic(layout, mac) if layout else None
            nodes[mac] = Node(hostname, mac, pin, own_platform, args, layout, extras)
            for each in [each.mac for each in layout if each.mac] if layout else [mac]:
                if each in owners:
                    table.fault("interfaces", f"given twice: {owners[each]} has this MAC too", each)
                owners[each] = table.path
    return nodes, pinned


def check_pins(site: Site, pins: dict[Ip, str], faults: Faults) -> None:
    readable = {key_path("networks", network.name, "subnet") for network in site.networks}
    has_bad_subnet = any(key.endswith(".subnet") for key in faults.keys - readable)
    for pin, place in pins.items():
        if has_bad_subnet and site.topology.network_at(pin) is None:
            continue  # it may well lie in that one
        if problem := _pin_problem(pin, site):
            faults.add(f"{place}.ip", problem, pin)


def _pin_problem(pin: Ip, site: Site) -> str | None:
    if site.napi:
        return "with [napi], NAPI chooses every address; remove this line"
    network = site.topology.network_at(pin)
    if network is None:
        return "not in any network's subnet"
    if not network.dhcp:
        return f"in {network}, which gives no leases"
    if pin in site.reserved:
        return f"already {site.reserved[pin]}"
    return None
