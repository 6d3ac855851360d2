"""Rows and records as JSON: in backups, between head nodes, and in a head's replica."""

from sys import intern

from msgspec import Struct

from booter.inventory.local.rows import Kind, Nic, Row, Stored
from booter.model.addresses import Ip, Mac
from booter.model.awaited import Awaited
from booter.model.machine import Machine


class PlainRow(Struct, frozen=True, gc=False):
    address: str
    kind: Kind
    mac: Mac | None
    subnet: str
    nic_tag: str
    at: float
    expires: float

    @classmethod
    def of(cls, row: Row) -> "PlainRow":
        return cls(str(row.ip), row.kind, row.mac, row.subnet, row.nic_tag, row.at, row.expires)

    def row(self) -> Row:
        ip, subnet, nic_tag = Ip.parse(self.address), intern(self.subnet), intern(self.nic_tag)
        return Row(ip, self.kind, self.mac, subnet, nic_tag, self.at, self.expires)


class Contents(Struct, frozen=True):
    addresses: list[PlainRow]
    nics: list[Nic]
    machines: list[Machine]
    awaited: list[Awaited] = []

    @classmethod
    def of(cls, stored: Stored) -> "Contents":
        return cls(
            list(map(PlainRow.of, stored.rows)),
            [each for each in stored.records if isinstance(each, Nic)],
            [each for each in stored.records if isinstance(each, Machine)],
            [each for each in stored.records if isinstance(each, Awaited)],
        )

    def stored(self) -> Stored:
        return Stored([each.row() for each in self.addresses], [*self.nics, *self.machines, *self.awaited])
