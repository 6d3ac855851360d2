"""The racks and nodes that every server is set up for."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

SERVER, RELAY = "10.64.0.9", "10.64.0.1"
NODE_ADDRESSES = IPv4Network("10.128.0.0/9")
FIRST_MAC = 0x000C01020304  # perfdhcp's, from which it counts up
LOADER, IMAGE = "snponly.efi", "image"


def mac(number):
    return (FIRST_MAC + number).to_bytes(6).hex(":")


@dataclass(frozen=True)
class Hall:
    racks: int
    prefix: int = 24
    declared: int = 0  # the nodes that booter's site file names

    @property
    def subnets(self):
        first, size = int(NODE_ADDRESSES[0]), 1 << (32 - self.prefix)
        return [IPv4Network((IPv4Address(first + size * rack), self.prefix)) for rack in range(self.racks)]

    @property
    def relays(self):
        """Each rack's router, which is its gateway too."""
        return [str(subnet[1]) for subnet in self.subnets]


ONE_POOL = Hall(racks=1, prefix=14)  # Kea's best case: it looks through its subnets one by one
