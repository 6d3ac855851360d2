"""A pool: all networks of one purpose."""

from collections.abc import Sequence
from functools import cached_property

import netaddr

from booter.model.addresses import Subnet
from booter.model.network import Network


class Pool:
    def __init__(self, networks: Sequence[Network]) -> None:
        self.networks = networks
        self.families = {each.family for each in networks}
        self.tags = sorted({tag for each in networks for span in each.ranges for tag in span.tags})

    def families_with(self, tag: str | None) -> set[int]:
        return {each.family for each in self.networks if each.has_range(tag)}

    def usual_family(self, tag: str | None) -> int:
        """IPv4, unless only IPv6 has such addresses."""
        return min(self.families_with(tag) or self.families)

    @cached_property
    def blocks(self) -> list[Subnet]:
        """The fewest subnets that cover every network, and no other address."""
        merged = netaddr.cidr_merge([str(each.subnet) for each in self.networks])
        return [Subnet.parse(str(each)) for each in merged]
