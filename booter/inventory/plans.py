"""A change is planned whole, and queued before anything else can run."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from booter.inventory.assignments import Assignments
from booter.inventory.ping_check import PingCheck
from booter.model.addresses import Ip, Mac
from booter.store.errors import retry_on_conflict
from booter.store.records import AddressRecord, Record

T = TypeVar("T")


class Plan(Struct, Generic[T], frozen=True):
    result: T
    rows: Sequence[AddressRecord] = ()
    records: Sequence[Record] = ()
    picked: Sequence[AddressRecord] = ()  # The rows whose addresses booter chose from the free ones.


async def carry_out(
    assignments: Callable[[], Assignments],
    mac: Mac,
    make_plan: Callable[[Assignments], Plan[T]],
    pings: PingCheck | None = None,
) -> T:
    """Stores a plan. Nothing yields between a plan and its write, so no two callers choose one address.

    A plan that picks free addresses needs `pings`. It is made anew until all that it picks are silent.
    """
    return await retry_on_conflict(lambda: _try(assignments, mac, make_plan, pings))


async def _try(
    assignments: Callable[[], Assignments],
    mac: Mac,
    make_plan: Callable[[Assignments], Plan[T]],
    pings: PingCheck | None,
) -> T:
    ledger = assignments().ledger
    while True:
        await ledger.wait_for_writes(*assignments().nodes.macs_of(mac))
        plan = make_plan(assignments())
        keys: list[Ip | str] = [*(row.ip for row in plan.rows), *(record.key for record in plan.records)]
        if busy := list(filter(ledger.is_pending, keys)):
            await ledger.wait_for_writes(*busy)  # They are changing, which may yet fail.
        elif pings and not all(pings.is_cleared(mac, row.ip) for row in plan.picked):
            await pings.clear_all(mac, [row.ip for row in plan.picked])
        else:
            break
    if plan.rows or any(map(ledger.differs, plan.records)):
        await ledger.write(plan.rows, plan.records).stored()
    return plan.result
