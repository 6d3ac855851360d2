"""The settings behind Fuel's network scheme and Neutron's ML2 settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from booter.model.addresses import Mac


class Provider(StrEnum):
    """The kind of bridge that Fuel builds."""

    OVS = "ovs"
    LINUX = "lnx"


class Segmentation(StrEnum):
    VLAN = "vlan"
    GRE = "gre"
    VXLAN = "vxlan"


@dataclass(frozen=True, slots=True)
class Fuel:
    provider: Provider
    roles: Mapping[str, str]  # The key is a purpose, as it is for the bridges.
    bridges: Mapping[str, str]
    purposes: tuple[str, ...] | None  # Neutron is given the networks of these purposes.
    mechanisms: tuple[str, ...]
    type_drivers: tuple[str, ...]  # These are added to the drivers that the networks need.
    segmentation_type: Segmentation
    tenant_vlans: tuple[int, int]
    l2_population: bool
    arp_responder: bool
    base_mac: Mac
