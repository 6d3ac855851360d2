"""What the rest of booter may ask of an inventory."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from booter.inventory.node_index import NodeIndex
from booter.model.addresses import Ip, Mac
from booter.model.allocation import AddressRequest, Allocation, HostNetwork
from booter.model.awaited import Awaited
from booter.model.identity import IdentityChange, Replacement
from booter.model.importing import Entry, Outcome
from booter.model.lease import Assignment, ClientLink
from booter.model.machine import Machine
from booter.model.network import Rack
from booter.model.refusal import Refusal
from booter.model.sighting import Committed, Sighting
from booter.model.site import Site
from booter.model.topology import Topology
from booter.pxe.source import BootCache, BootSource, BootTracker
from booter.store.protocol import Archive, Heads

T = TypeVar("T")


class LeaseRequest(Struct, frozen=True):
    mac: Mac
    place: ClientLink
    ip: Ip
    link: Ip  # The address by which its relay named the link.
    is_renewal: bool  # The client is using the address already.
    sighting: Sighting | None  # None where booter keeps no machines: off the admin networks, or with CNAPI.


class Usage(Struct, frozen=True):
    free: int  # in the ranges without tags
    used: int
    free_by_tag: Mapping[str, int] = {}
    answering: int = 0  # kept out for answering a ping, and so neither free nor used
    answers_every_ping: bool = False


class Unsupported(Struct, frozen=True):
    """Stands in for a part that this site's backend does not have, and tells the operator why."""

    reason: str
    message: str


NOT_TRITON = Unsupported("not-triton", "this site has no [cnapi]; this is for a Triton site")


class Guest(Protocol):
    @property
    def host(self) -> Mac | None: ...

    @property
    def rack(self) -> str | None: ...


class Ipam(Protocol):
    """The networks of every purpose, and their addresses. Its coroutines may raise InventoryUnavailable."""

    async def topology(self) -> Topology: ...

    async def census(self, purpose: str) -> tuple[Topology, Mapping[str, Usage]]:
        """With the usage, by name, of at least the racks' networks and that purpose's."""

    def guests(self) -> Mapping[Mac, Guest]:
        """The NICs that `allocate` or `bind` has a record of."""

    async def allocate(
        self, mac: Mac, want: AddressRequest, where: Mac | Rack | None, key: str | None
    ) -> Allocation | Refusal:
        """`where` is a host or a rack. A second call with the same key gets the first one's addresses."""

    async def bind(self, mac: Mac, host: Mac) -> Allocation | Refusal:
        """Returns all of the NIC's addresses."""

    async def racks_for(self, mac: Mac) -> Collection[str | None] | Refusal:
        """The keys of the racks whose hosts can take this NIC; None stands for hosts in no rack."""

    async def host_network(self, mac: Mac) -> HostNetwork | Refusal:
        """Of the node that this NIC is in."""


class Edits(Struct, Generic[T], frozen=True):
    """Records to store in one commit, and what to return once they are."""

    result: T
    records: Sequence[Machine | Awaited] = ()
    reads: Sequence[str] = ()  # The keys of other records that the plan rests on.
    is_verbatim: bool = False  # They are stored as they are, with no id or name added.


class Machines(Protocol):
    """Each machine's state. Its coroutines raise InventoryUnavailable, and then nothing has changed."""

    @property
    def clock(self) -> Callable[[], float]: ...

    @property
    def nodes(self) -> NodeIndex:
        """Which machine each node is now."""

    def get(self, mac: Mac) -> Machine:
        """Returns the machine that this NIC is in; for an empty node, the one to come."""

    def same_uuid(self, machine: Machine) -> Sequence[Machine]:
        """Returns the other records that have this one's UUID, or none if they are too many to trust it."""

    def records_of(self, machine: Machine) -> Sequence[Machine]:
        """Returns this record, and those of the machine's NICs that have a lease of their own."""

    def last_heard_in(self, rack: Rack) -> Iterator[Mac]: ...

    def awaited_in(self, rack: Rack) -> Awaited:
        """Returns the rack's order for machines that arrive later, which is blank if it has none."""

    async def change(self, mac: Mac, edit: Callable[[Machine], Machine]) -> Machine:
        """Applies a transition, and returns the result once it is stored."""

    async def change_all(self, plan: Callable[[], Edits[T]]) -> T:
        """Stores a plan whole. It is made again if what it rests on changes first."""


class Identities(Protocol):
    """Which machine is which node. Its coroutines may raise InventoryUnavailable."""

    def preview(self, mac: Mac, change: IdentityChange) -> tuple[Sequence[Assignment], Machine]:
        """Returns what the NIC would have once an ACK has made this change."""

    async def check_restored(self, mac: Mac, renewing: Ip | None) -> None:
        """Takes a restored address back if a renewal, or a ping for firmware, shows another host on it."""

    async def is_still_there(self, mac: Mac) -> bool:
        """Whether a node's admin address answers a ping."""

    async def replace(self, old: Mac, new: Mac) -> Replacement | Refusal: ...

    async def forget(self, choose: Callable[[], Sequence[Machine]]) -> list[Ip]:
        """Retires the machines that `choose` returns, in one commit. Returns the addresses freed."""

    async def import_leases(
        self, entries: Sequence[Entry], *, dry_run: bool, skip_other_networks: bool
    ) -> Outcome:
        """Store another server's addresses and names: all of them, or with any conflict none."""


class Inventory(Protocol):
    """Any coroutine here but `open`, `apply` and `close` may raise InventoryUnavailable."""

    @property
    def site(self) -> Site:
        """The site in force, with the inventory's networks. Read it once per request."""

    @property
    def nodes(self) -> NodeIndex: ...

    @property
    def is_remote(self) -> bool:
        """Whether another service chooses and keeps the addresses, so that listing them is slow."""

    @property
    def network_trouble(self) -> str | None:
        """Says why the admin networks of `site` are missing or may be out of date. It may quote NAPI."""

    @property
    def boots(self) -> BootSource: ...

    @property
    def boot_trackers(self) -> Sequence[BootTracker]: ...

    @property
    def boot_cache(self) -> BootCache | Unsupported: ...

    @property
    def ipam(self) -> Ipam: ...

    @property
    def machines(self) -> Machines: ...

    @property
    def identities(self) -> Identities | None: ...

    @property
    def heads(self) -> Heads | None: ...

    @property
    def archive(self) -> Archive | None:
        """None where booter stores nothing of its own."""

    async def open(self) -> list[str]:
        """Load what is stored. Returns warnings."""

    async def apply(self, site: Site) -> list[str]:
        """Put a reloaded site in force, deleting nothing. Returns warnings."""

    async def close(self) -> None: ...

    async def catch_up(self) -> None:
        """Hear all that other head nodes have stored until now."""

    async def look_again(self, mac: Mac, *, is_last_chance: bool) -> None:
        """A request named an unknown rack: bring `site` up to date, if it can be behind.

        `is_last_chance` says that the node will otherwise be given a site-wide address.
        """

    async def find(self, mac: Mac) -> Sequence[Assignment]:
        """Every address stored for a NIC; none for a stranger."""

    def known(self, mac: Mac) -> Sequence[Assignment]:
        """The same, as far as is known without asking anyone."""

    def holder(self, ip: Ip) -> Mac | None:
        """Who has an address, as far as is known without asking anyone."""

    async def offer(self, mac: Mac, place: ClientLink, wanted: Ip | None, netboots: bool) -> Ip | Refusal:
        """An address for a NIC that has no usable one in this place."""

    def preview(self, mac: Mac, place: ClientLink) -> Ip | Refusal:
        """What `offer` would give, as far as is known without asking anyone. Nothing is set aside."""

    async def commit(self, request: LeaseRequest) -> Committed | Refusal:
        """Stores the lease, with what it tells about its machine. Once this returns it may be ACKed."""

    def withdraw_offer(self, mac: Mac, place: ClientLink) -> None: ...

    async def decline(self, assignment: Assignment) -> str:
        """The holder found its address in use. Returns what was done about it."""

    def exclude(self, ip: Ip) -> None:
        """A relay or a head node has this address, so no new node may be given it."""

    def end_boot(self, mac: Mac) -> None:
        """The node has its script, so what was remembered for this boot may go."""

    async def release(self, mac: Mac, ip: Ip | None) -> Sequence[Ip] | Refusal:
        """Free one of a NIC's addresses, or all. Returns those freed."""

    async def move(self, mac: Mac, place: ClientLink) -> Ip | Refusal:
        """On the operator's word, give a NIC an address in this place instead of its own."""

    async def assignments(self, *, must_be_whole: bool = False) -> Sequence[Assignment]:
        """The addresses of all nodes. Unless they `must_be_whole`, those last heard of do in an outage."""

    async def usage(self) -> Mapping[str, Usage]:
        """Of the networks in `site`, by name."""

    async def recent_usage(self) -> Mapping[str, Usage]:
        """The same as last counted, for a caller that asks often. It neither hangs nor raises."""
