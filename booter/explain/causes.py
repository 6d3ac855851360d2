"""What it means that a node stopped at a step. docs/troubleshooting.md has a row for each cause."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from booter.boot.fetch import Denial
from booter.boot.stages import NextFetch
from booter.ipxe.script import is_url
from booter.journal.event import Stage
from booter.journal.timelines import Step
from booter.model.addresses import Ip
from booter.model.refusal import Reason
from booter.model.site import ReplyTo, Site
from booter.pxe.firmware import PROBE, BootClient

_ENDINGS: dict[str, str] = {
    NextFetch.DISK: "it was told to boot from its own disk",
    NextFetch.ELSEWHERE: "it has its {stage}; the next file comes from another server, so see that log",
    NextFetch.NOTHING: "it has fetched its {stage}, and booter's part is done",
}


class Cause(StrEnum):
    """Why a node that was not refused has stopped."""

    NEVER_HEARD = "never-heard"
    WRONG_RACK = "wrong-rack"
    NO_ROUTE_BACK = "no-route-back"
    OFFER_NOT_TAKEN = "offer-not-taken"
    NOTHING_TO_BOOT = "nothing-to-boot"
    NO_GATEWAY = "no-gateway"
    LOADER_NOT_FETCHED = "loader-not-fetched"
    LOADER_SILENT = "loader-silent"
    SCRIPT_NOT_FETCHED = "script-not-fetched"
    KERNEL_NOT_FETCHED = "kernel-not-fetched"
    INITRD_NOT_FETCHED = "initrd-not-fetched"
    FILE_MISSING = "file-missing"
    FILE_DENIED = "file-denied"
    TEMPLATE_FAILED = "template-failed"
    TRANSFER_FAILED = "transfer-failed"
    LEFT_TO_PEER = "left-to-peer"
    ADDRESS_IN_USE = "address-in-use"
    PORT_CLASH = "port-clash"
    WAITS_FOR_ORDER = "waits-for-order"
    INSTALL_FAILED = "install-failed"


class Verdict(Struct, frozen=True):
    cause: Cause | Reason | None  # None when nothing is wrong, as far as booter can see
    message: str
    step: Step | None = None  # the one that shows it
    is_tentative: bool = False  # inferred from a silence that is still short enough for a slow node
    note: str | None = None  # What its state means, where that is not the cause.


class Context(Struct, frozen=True):
    site: Site
    started: float  # when this run of the daemon did


def verdict_after(steps: Sequence[Step], context: Context) -> Verdict:
    """What the last step means, if nothing follows it."""
    step = steps[-1]
    facts = step.facts
    if reason := facts.get("reason"):
        return Verdict(Reason(reason), facts.get("message", ""), step)
    if facts.get("client") == PROBE:
        return Verdict(None, "only 'booter probe' has used this MAC, and it was made an offer", step)
    if facts.get("client_name") == PROBE and facts["event"] == "ack":
        return Verdict(None, "'booter probe --lease' took its address; 'booter release' frees it", step)
    if facts["event"] == "decline":
        return Verdict(Cause.ADDRESS_IN_USE, facts.get("message", ""), step)
    if facts["event"] in ("freed", "moved"):
        return Verdict(
            None, f"the operator has {facts['event']} its address, and it has not asked since", step
        )
    if facts["event"] == "forgotten":
        return Verdict(
            None, "the operator has retired it with 'booter forget', and it has not asked since", step
        )
    if facts["event"] in ("replaced", "replacement"):
        return Verdict(None, facts["message"], step)
    if facts["event"] == "done":
        return Verdict(None, "it has called its done URL", step)
    if "unsent" in facts:
        return Verdict(Cause.NO_ROUTE_BACK, f"there is no route back: {facts['unsent']}", step)
    if "stage" not in facts:
        return _download(step, context) if facts["event"].endswith("-sending") else _failed_fetch(step)
    stage = Stage(facts["stage"])
    if "client" in facts and "file" not in facts and "message" in facts:
        return Verdict(Cause.NOTHING_TO_BOOT, f"it was given no boot file: {facts['message']}", step)
    if stage is Stage.OFFERED:
        return _after_offer(step, context.site)
    return _after_ack(steps, context.site) if stage is Stage.LEASED else _after_file(stage, step)


def _download(step: Step, context: Context) -> Verdict:
    what = f"its {step.facts['wanted']}, {step.facts['file']}"
    if step.last < context.started and "head" not in step.facts:
        return Verdict(Cause.TRANSFER_FAILED, f"booter stopped while sending {what}; power-cycle it", step)
    return Verdict(None, f"it is downloading {what}", step)


def _failed_fetch(step: Step) -> Verdict:
    facts = step.facts
    what = f"its {facts['wanted']}, {facts['file'].lstrip('/')},"
    if facts.get("denial") == Denial.NOT_FOUND.value:
        return Verdict(Cause.FILE_MISSING, f"{what} is missing: {facts['message']}", step)
    if facts.get("denial") == Denial.FAILED.value:
        return Verdict(Cause.TEMPLATE_FAILED, f"{what} could not be rendered: {facts['message']}", step)
    if "denial" in facts:
        return Verdict(Cause.FILE_DENIED, f"{what} was denied: {facts['message']}", step)
    transport = facts["event"].partition("-")[0].upper()
    return Verdict(
        Cause.TRANSFER_FAILED, f"{what} did not get through by {transport}: {facts['message']}", step
    )


def _after_offer(step: Step, site: Site) -> Verdict:
    facts = step.facts
    if (relay := facts.get("relay")) is None:
        likely = "this host's firewall must let broadcasts out to UDP port 68"
    elif facts["event"].endswith("-without-82"):
        likely = f"option 82 did not fit in them, so the relay at {relay} drops them; shorten its ids"
    elif vrf := facts.get("unconfirmed_vrf"):
        likely = (
            f"the relay at {relay} wants its VRF '{vrf}' confirmed; set relay.confirm_vrf = true if these "
            "addresses are right for it, or else check the route back to the relay"
        )
    else:
        likely = (
            f"most likely there is no route back to the relay at {relay}; check 'ip route get {relay}' "
            "on this host, and any firewall on the way for UDP port 67"
        )
        if facts.get("source", relay) != relay and site.relay.reply_to is ReplyTo.GIADDR:
            likely += f'. Its packets come from {facts["source"]}; relay.reply_to = "source" answers there'
    return Verdict(Cause.OFFER_NOT_TAKEN, f"offers were never taken up: {likely}", step, is_tentative=True)


def _after_ack(steps: Sequence[Step], site: Site) -> Verdict:
    step, server = steps[-1], site.server
    facts = step.facts
    has_booted = any(each.facts.get("then") in _ENDINGS for each in steps)
    # With CNAPI a running system may be given a boot file too.
    if (file := facts.get("file")) is None or (has_booted and "client" not in facts):
        idle = "it has a lease, and no boot file: it did not ask for one, or is not on an admin network"
        return Verdict(None, "its running system has a lease" if has_booted else idle, step)
    if "file_by" in facts:
        return Verdict(None, f"it has a lease, and the site file's boot_file {file}", step)
    network = site.topology.network_at(Ip.parse(facts["ip"]))
    if network and not network.reaches(server.address):
        message = f"{network} has no gateway and no route to {server.address}, so it cannot fetch {file}"
        return Verdict(Cause.NO_GATEWAY, f"{message}; give the network a gateway", step)
    if not (server.http if is_url(file) else server.tftp):
        return Verdict(None, f"it was told to fetch {file}, which another server gives; see its log", step)
    port = f"HTTP (TCP port {server.http_port})" if is_url(file) else f"TFTP (UDP port {server.tftp_port})"
    is_script = facts.get("client") == BootClient.IPXE
    return Verdict(
        Cause.SCRIPT_NOT_FETCHED if is_script else Cause.LOADER_NOT_FETCHED,
        f"it has its lease, but never fetched its {'script' if is_script else 'loader'}, {file}: most likely "
        f"{port} is blocked between {facts['ip']} and {facts.get('head', server.address)}, "
        "or its gateway is wrong",
        step,
        is_tentative=True,
    )


def _after_file(stage: Stage, step: Step) -> Verdict:
    def silence(cause: Cause, message: str) -> Verdict:
        return Verdict(cause, f"{message}; its console has the error", step, is_tentative=True)

    if stage is Stage.LOADER:
        return silence(
            Cause.LOADER_SILENT,
            "it fetched its loader, which never asked for an address: Secure Boot may have rejected it, "
            "or it has no driver or link for this NIC",
        )
    then = step.facts["then"]
    if then in _ENDINGS:
        return Verdict(None, _ENDINGS[then].format(stage=stage), step)
    if then == NextFetch.KERNEL:
        return silence(Cause.KERNEL_NOT_FETCHED, "it fetched its script, but never asked for the kernel")
    if stage is Stage.INITRD:
        return silence(Cause.INITRD_NOT_FETCHED, f"it fetched {step.facts['file']}, but not the next initrd")
    return silence(
        Cause.INITRD_NOT_FETCHED,
        "it fetched its kernel, but never the initrd: the file may be no kernel for this firmware",
    )
