"""Renders a site's templates without a node, to find their faults before a node does."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from booter.bootfiles.subject import Subject
from booter.bootfiles.templates import TemplateFault
from booter.config.table import key_path
from booter.hostnet.host import Host, host_of
from booter.model.addresses import Ip, Mac, Subnet
from booter.model.allocation import Address, Plumbed, Wiring
from booter.model.layout import link_of, with_boot_nic
from booter.model.machine import Machine
from booter.model.network import Network
from booter.model.nic_tag import ADMIN, NicTag
from booter.model.node import Node
from booter.model.platform import Platform
from booter.model.site import Site

MAX_LISTED = 100

_ANY_MAC = Mac("02:00:00:00:00:01")
_ANY_NETWORK = Network(
    ADMIN, NicTag.parse(ADMIN), Subnet.parse("192.0.2.0/24"), (), True, (Ip.parse("192.0.2.1"),)
)


class Findings(NamedTuple):
    faults: list[str]
    warnings: list[str]  # of failures that no real node need meet


def try_templates(site: Site, *, every_node: bool) -> Findings:
    """Without `every_node`, one of each kind stands for the rest."""
    findings, networks = Findings([], []), _boot_networks(site)
    for platform in site.platforms.values():
        for template in dict.fromkeys(platform.templates):
            _try(template, platform, _subjects(platform, networks, site, every_node), findings)
    return Findings(findings.faults[:MAX_LISTED], findings.warnings[:MAX_LISTED])


def _try(
    template: Path, platform: Platform, subjects: Iterator[tuple[Subject, bool]], findings: Findings
) -> None:
    failures: dict[str, list[tuple[Subject, bool]]] = {}
    has_worked = False
    for subject, is_certain in subjects:
        try:
            subject.render(template, platform, _host(subject))
            has_worked = True
        except TemplateFault as fault:
            failures.setdefault(str(fault), []).append((subject, is_certain))
            if isinstance(fault.__cause__, TimeoutError | OverflowError) or len(failures) == MAX_LISTED:
                break
    for message, failed in failures.items():
        subject, is_certain = max(failed, key=lambda each: each[1])
        whom = subject.node.hostname if subject.node else f"an undeclared node in {subject.network.name}"
        others = f" and {len(failed) - 1} more" if failed[1:] else ""
        line = f"{message} ({key_path('platforms', platform.name)}, for {whom}{others})"
        is_fault = is_certain or not (has_worked or subject.site.napi)  # NAPI's networks are not known here
        (findings.faults if is_fault else findings.warnings).append(line)


def _boot_networks(site: Site) -> dict[str | None, Network]:
    """One for each rack, by its key."""
    booted_on = [each for each in reversed(site.networks) if each.dhcp and each.tag.purpose == ADMIN]
    return dict(reversed({each.tag.rack_key: each for each in booted_on}.items())) or {None: _ANY_NETWORK}


def _subjects(
    platform: Platform, networks: dict[str | None, Network], site: Site, every_node: bool
) -> Iterator[tuple[Subject, bool]]:
    """Each with whether it is certain to be rendered so. Any node may be ordered to boot any platform."""
    racks = site.topology.racks

    def on(network: Network, node: Node | None) -> Subject:
        mac, ip = node.mac if node else _ANY_MAC, (node and node.pin) or _any_address(network)
        return Subject(site, mac, node, Machine(mac), ip, network)

    own = [
        each
        for key, each in networks.items()
        if site.platform_name(None, racks.get(key or "")) == platform.name
    ]
    likely, kinds = (own or list(networks.values()))[0], set[object]()
    racks_differ = any(each.vars or each.layout for each in racks.values()) or bool(site.napi)
    for node in site.nodes.values():
        rack = site.rack_of_node(node)
        network = (
            (node.pin and site.topology.network_at(node.pin))
            or networks.get(rack.key if rack else None)
            or likely
        )
        is_own = site.platform_name(node, site.topology.rack_of(network)) == platform.name
        kind = (network.name, tuple(node.vars or ()), len(node.layout or ())) if is_own else None
        if (every_node and is_own) or kind not in kinds:
            kinds.add(kind)
            is_placed = bool(rack or node.pin) or (len(networks) == 1 and not site.napi)
            yield on(network, node), is_own and (is_placed or not racks_differ)
    for network in own or [likely]:
        if site.leases.enroll or site.rules.give_names or not site.nodes:
            yield on(network, None), False


def _any_address(network: Network) -> Ip:
    return Ip(network.subnet.last - 1)


def _host(subject: Subject) -> Host:
    """With a made-up address on each network that it would have one on."""
    site, rack = subject.site, subject.rack
    layout = with_boot_nic(site.layout_of(subject.mac, rack), subject.mac)
    boot_link = link_of(subject.mac, layout)
    assert boot_link
    addresses = [Plumbed(boot_link.name, Address(subject.ip, subject.network), 0)]
    for interface in layout:
        for carried in interface.carries:
            fitting = site.topology.networks_for(carried.purpose, rack) if carried.count else []
            for family, network in {each.family: each for each in reversed(fitting)}.items():
                if carried.family in (None, family) and (carried.purpose, family) != (ADMIN, 4):
                    vlan_id = (network.vlan_id or 0) if carried.vlan_id is None else carried.vlan_id
                    address = Address(_any_address(network), network)
                    addresses += [
                        Plumbed(interface.name, address, vlan_id, carried.default_route)
                    ] * carried.count
    wiring = Wiring(subject.mac, rack, layout, tuple(addresses), site.topology)
    return host_of(wiring, subject.values["hostname"], site.server.address)
