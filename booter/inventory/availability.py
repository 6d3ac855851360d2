"""Which address a NIC without one is offered, and why one that it asks for is not to be had. No I/O."""

from collections.abc import Callable

from booter.inventory.assignments import Holdings
from booter.inventory.pool import DECLINE_SECONDS, Stock
from booter.model.addresses import Ip, Mac
from booter.model.lease import Place
from booter.model.refusal import Reason, Refusal
from booter.store.records import OWNED, Kind


def choose(holdings: Holdings, mac: Mac, place: Place, wanted: Ip | None, now: float) -> Ip | Refusal:
    stocks = holdings.stocks.plain(place.networks)
    for stock in stocks:
        stock.catch_up(now)
    choices: tuple[Callable[[Stock], Ip | None], ...] = (
        lambda stock: stock.offered(mac),
        lambda stock: stock.if_free(wanted),
        lambda stock: stock.never_used(mac),
        lambda stock: stock.longest_freed(),
        lambda stock: stock.oldest_offer(of_lease=False),
        lambda stock: if_reclaimable(holdings, _longest_unseen(holdings, stock), holdings.listened_until),
        lambda stock: stock.oldest_offer(of_lease=True),
    )
    for choice in choices:
        for stock in stocks:
            if ip := choice(stock):
                return ip
    return Refusal(Reason.POOL_EXHAUSTED, _why_full(holdings, stocks, now))


def _why_full(holdings: Holdings, stocks: list[Stock], now: float) -> str:
    uses = "; ".join(stock.describe_use() for stock in stocks)
    remedy = "free one with 'booter release MAC', widen the ranges, or set leases.reclaim_after_days"
    if any(
        if_reclaimable(holdings, _longest_unseen(holdings, stock), min(now, holdings.ledger.horizon))
        for stock in stocks
    ):
        remedy = (
            "a lease looks old enough to reclaim, but booter has not listened for its node that long since "
            "it started or the clock was set; free one with 'booter release MAC', or widen the ranges"
        )
    if any(stock.answering for stock in stocks):
        remedy += "; if no hosts have the addresses that answer, look for a router that answers every ping"
    return f"no address is free: {uses}; {remedy}"


def answers_pings(ip: Ip) -> Refusal:
    return Refusal(Reason.ADDRESS_TAKEN, f"asked for {ip}, which is in use: it answers a ping")


def if_reclaimable(holdings: Holdings, ip: Ip | None, moment: float) -> Ip | None:
    """`ip`, if at that moment its lease is over and its node has been away long enough."""
    days, row = holdings.site.leases.reclaim_after_days, holdings.ledger.rows.get(ip) if ip else None
    if days is None or row is None or row.kind is not Kind.LEASE:
        return None
    return (
        ip if max(row.at + days * 86400, row.expires) < moment and not _is_locked(holdings, row.ip) else None
    )


def _longest_unseen(holdings: Holdings, stock: Stock) -> Ip | None:
    return next((ip for ip in stock.leases_by_age() if not _is_locked(holdings, ip)), None)


def _is_locked(holdings: Holdings, ip: Ip) -> bool:
    row = holdings.ledger.rows.get(ip)
    machine = holdings.ledger.machines.get(holdings.site.macs_of(row.mac)[0]) if row and row.mac else None
    return machine is not None and machine.is_locked


def taken_by(holdings: Holdings, mac: Mac, place: Place, ip: Ip, now: float) -> str | None:
    site, ledger = holdings.site, holdings.ledger
    row = ledger.rows.get(ip)
    if row and row.mac == mac and row.kind in (Kind.LEASE, Kind.PIN):
        return None  # its own, though it no longer fits
    if node := site.pins.get(ip):
        return f"pinned to {node.hostname}"
    if ip in site.reserved:
        return site.reserved[ip]
    if row and row.kind not in OWNED and ip in ledger.withheld:
        return "freed, but a head node has yet to hear of that"
    if row is None or row.kind is Kind.FREED:
        return None
    if row.kind is Kind.DECLINED:
        return "set aside after a decline" if now < row.at + DECLINE_SECONDS else None
    if row.kind is Kind.EQUIPMENT:
        return "a relay's or a head node's"
    is_reclaimable = if_reclaimable(holdings, ip, holdings.listened_until)
    if is_reclaimable and not any(stock.free for stock in holdings.stocks.plain(place.networks)):
        return None
    return f"held by {row.mac}"
