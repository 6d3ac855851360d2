"""A node that has a name."""

from dataclasses import dataclass
from typing import NamedTuple

from booter.model.addresses import Ip, Mac, made_up_mac
from booter.model.dhcp_options import CustomOptions
from booter.model.layout import Layout
from booter.model.platform import Vars


def placeholder_mac(hostname: str) -> Mac:
    """Stands in for the machine of a node that has none yet. It is a group address, which no NIC has."""
    return made_up_mac(0xFF, hostname.lower())


def is_placeholder(mac: str) -> bool:
    return mac.startswith("ff:")


class Port(NamedTuple):
    switch: str  # as `switch_key` spells it; or a relay's address, or "rack KEY"
    circuit_id: str  # as `show_id` spells it, in lower case

    def __str__(self) -> str:
        return f"{self.switch}: {self.circuit_id}"

    @property
    def rack_key(self) -> str | None:
        return self.switch.removeprefix("rack ") if self.switch.startswith("rack ") else None

    @classmethod
    def in_rack(cls, rack_id: str, circuit_id: str) -> "Port":
        return cls(f"rack {rack_id.lower()}", circuit_id)


@dataclass(frozen=True, slots=True)
class Node:
    hostname: str
    mac: Mac
    pin: Ip | None = None
    platform: str | None = None
    args: str = ""
    layout: Layout | None = None
    extras: CustomOptions | None = None
    vars: Vars | None = None
    ports: tuple[Port, ...] = ()
    sibling_nics: tuple[
        Mac, ...
    ] = ()  # its machine's NICs on its other ports, which share the lease of `mac`

    @property
    def macs(self) -> list[Mac]:
        """The one that it is declared by, then its other interfaces'."""
        if not self.layout:
            return [self.mac]
        return [self.mac, *(each.mac for each in self.layout if each.mac and each.mac != self.mac)]
