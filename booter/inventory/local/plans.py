"""A change is planned whole, and queued before anything else can run."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from booter.inventory.local.holdings import Holdings
from booter.inventory.local.rows import Nic, Row
from booter.model.addresses import Mac

T = TypeVar("T")


class Plan(Struct, Generic[T], frozen=True):
    result: T
    rows: Sequence[Row] = ()
    nic: Nic | None = None


async def carry_out(
    holdings: Callable[[], Holdings], mac: Mac, make_plan: Callable[[Holdings], Plan[T]]
) -> T:
    """Nothing yields between a plan and its write, so no two callers choose one address."""
    ledger = holdings().ledger
    while True:
        await ledger.settle(*holdings().site.macs_of(mac))
        plan = make_plan(holdings())
        if not (busy := [row.ip for row in plan.rows if ledger.is_unsettled(row.ip)]):
            break
        await ledger.settle(*busy)  # they are being freed, which may yet fail
    nic = plan.nic if plan.nic != ledger.nics.get(mac) else None
    if plan.rows or nic:
        await ledger.write(plan.rows, nic).stored()
    return plan.result
