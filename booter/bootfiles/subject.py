"""A node as its script and its templates see it."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from booter.bootfiles.templates import TemplateFault, render, unavailable
from booter.hostnet.host import Host
from booter.hostnet.variables import interface_variables, network_variables
from booter.ipxe.placeholders import node_values
from booter.model.addresses import Ip, Mac
from booter.model.machine import Machine
from booter.model.network import Network, Rack
from booter.model.nic_tag import ADMIN
from booter.model.node import Node
from booter.model.place import Assignment
from booter.model.platform import Platform
from booter.model.site import Site


@dataclass(frozen=True, slots=True)
class Subject:
    site: Site
    mac: Mac
    node: Node | None
    machine: Machine
    ip: Ip
    network: Network
    is_made_up: bool = False  # its addresses are

    @classmethod
    def among(cls, held: Sequence[Assignment], mac: Mac, machine: Machine, site: Site) -> "Subject | None":
        """On the first admin address of those held."""
        for each in held:
            network = site.topology.network_at(each.ip)
            if each.is_usable and network and network.tag.purpose == ADMIN:
                return cls(site, mac, site.node_of(mac), machine, each.ip, network)
        return None

    @property
    def rack(self) -> Rack | None:
        return self.site.topology.rack_of(self.network)

    @property
    def next_platform(self) -> str | None:
        return self.site.next_platform(self.machine, self.node, self.rack)

    @property
    def is_under_order(self) -> bool:
        """Whether its next boot is the start of an ordered install."""
        order = self.machine.install_order
        return order is not None and self.machine.boot_order is None and self.next_platform == order.platform

    @property
    def values(self) -> dict[str, str]:
        hostname = self.node.hostname if self.node else None
        return node_values(self.site, self.mac, hostname, self.ip, self.network)

    def render(self, template: Path, platform: Platform, host: Host | str) -> str:
        """Text in place of a host says why its networks are not known. Raises TemplateFault."""
        layers = (self.site.vars, platform.vars, self.rack and self.rack.vars, self.node and self.node.vars)
        context = self.values | {
            "platform": platform.name,
            "arch": self.machine.cpu,
            "reinstall": self.machine.install_order is not None and self.machine.install_order.reinstall,
            # A copy, since a template can change a list, which the next node's would then see.
            "vars": deepcopy({key: value for each in layers if each for key, value in each.items()}),
            "networks": unavailable(host) if isinstance(host, str) else network_variables(host, self.ip),
            "interfaces": unavailable(host) if isinstance(host, str) else interface_variables(host),
        }
        text = render(template, context)
        if template != platform.script:
            return text
        if not (script := text.lstrip()).startswith("#!ipxe"):
            raise TemplateFault(f"{template}, line 1: iPXE runs only a script that starts with #!ipxe")
        return script
