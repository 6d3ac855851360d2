"""The document of `booter explain --rack ID`."""

from collections import Counter
from collections.abc import Sequence

from booter.explain.causes import Cause
from booter.explain.node import (
    Document,
    silence_warnings,
    step_document,
    timestamp,
    verdict_document,
    verdict_on,
)
from booter.inventory.protocol import Inventory
from booter.journal.journal import Journal
from booter.journal.progress import RelayStatus
from booter.journal.timelines import Step
from booter.model.network import Rack
from booter.model.nic_tag import ADMIN
from booter.model.text import span

MAX_NODES_JUDGED = 512
MAX_RELAYS_SHOWN = 20
UNPLACED_SECONDS = 3600.0


async def explain_rack(
    rack: Rack, nodes: Sequence[Document], free: int, inventory: Inventory, journal: Journal
) -> Document:
    """`nodes` are the rack's entries in `booter nodes --all`."""
    now = journal.clock()
    heard = sorted(journal.relays().items(), key=lambda each: -each[1].at)
    own = {name: each for name, each in heard if (each.rack or "").lower() == rack.key}
    shown = list(own)[:MAX_RELAYS_SHOWN]
    # One of these may be this rack's, with an id that booter does not know.
    unplaced = [
        (name, each)
        for name, each in heard
        if each.reason and not each.rack and now - each.at < UNPLACED_SECONDS
    ][:MAX_RELAYS_SHOWN]
    latest = sorted(nodes, key=lambda node: -_last_heard(node, journal))[:MAX_NODES_JUDGED]
    steps = await journal.timelines(
        [*shown, *dict(unplaced), *(node["mac"] for node in latest if node["mac"])]
    )

    judged = [
        {key: node[key] for key in ("mac", "hostname", "stage")}
        | verdict_document(verdict_on(node, steps.get(node["mac"], []), inventory, journal), now)
        for node in latest
    ]
    troubled = [each for each in judged if each["cause"]]
    refusals = Counter(node["reason"] for node in nodes if node["reason"])
    relays = [_relay_document(own[name], steps[name], now) for name in shown]
    addresses = {each.address for each in own.values()}
    relays += [
        _relay_document(RelayStatus(str(ip), rack.id), [], now)
        for ip in rack.relays
        if str(ip) not in addresses
    ]
    relayed = sorted(((step, name) for name in shown for step in steps[name]), key=lambda each: each[0].last)
    return {
        "mac": None,
        "rack": rack.id,
        "networks": [str(each) for each in inventory.site.topology.dhcp_networks(rack, ADMIN)],
        "free": free,
        "relays": relays,
        "unplaced_relays": [_relay_document(each, steps[name], now) for name, each in unplaced],
        "stages": Counter(node["stage"] for node in nodes),
        "states": Counter(node["state"] for node in nodes if node["state"]),
        "installs": [
            {key: node[key] for key in ("mac", "hostname", "rack", "will_be_wiped", "waits_for_order")}
            for node in nodes
            if node["will_be_wiped"] or node["waits_for_order"]
        ],
        "later_arrivals": _later_arrivals(rack, inventory),
        "refusals": refusals,
        "reason": max(refusals, key=refusals.__getitem__, default=None),
        **_summary(
            rack, troubled, bool(own) or any(each["seconds_ago"] is not None for each in judged), inventory
        ),
        "warnings": silence_warnings("this rack", now - own[shown[0]].at, inventory.site) if own else [],
        "troubled": troubled,
        "events": [
            {"relay": own[name].address} | step_document(step, inventory.site) for step, name in relayed
        ],
    }


def _later_arrivals(rack: Rack, inventory: Inventory) -> str | None:
    now = inventory.machines.clock()
    if (order := inventory.machines.awaited_in(rack).live_order(now)) is None:
        return None
    return (
        f"A new machine that arrives in rack {rack.id} within {span(order.expires - now)} will be wiped and "
        f"installed. To stop that, run 'booter install --rack {rack.id} --cancel'."
    )


def _last_heard(node: Document, journal: Journal) -> float:
    progress = journal.progress(node["mac"])
    return progress.at if progress else 0.0


def _summary(rack: Rack, troubled: list[Document], was_heard: bool, inventory: Inventory) -> Document:
    if not was_heard:
        server = inventory.site.server
        return {
            "cause": Cause.NEVER_HEARD,
            "message": f"no request from rack {rack.id} is on record; check that its switch relays DHCP to "
            f"{server.address}, and that UDP port {server.dhcp_port} is open on the way",
        }
    causes = Counter(each["cause"] for each in troubled if each["cause"] is not Cause.NEVER_HEARD)
    if not causes:
        return {"cause": None, "message": "no node that has been heard is stuck"}
    cause = causes.most_common(1)[0][0]
    return {"cause": cause, "message": next(each["message"] for each in troubled if each["cause"] == cause)}


def _relay_document(heard: RelayStatus, steps: Sequence[Step], now: float) -> Document:
    return {
        "address": heard.address,
        "last_heard": timestamp(heard.at) if heard.at else None,
        "seconds_ago": round(now - heard.at, 1) if heard.at else None,
        "requests": heard.requests,
        "mac": steps[-1].facts["mac"] if steps else None,
        "circuit_id": heard.circuit_id,
        "remote_id": heard.remote_id,
        "reason": heard.reason,
        "message": heard.message,
    }
