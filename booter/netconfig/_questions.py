"""The questions of `booter netconfig` about a server or a VM, which its route takes too."""

from typing import Any

from msgspec import Struct

from booter import netconfig
from booter.model.nic_tag import ADMIN
from booter.model.refusal import BadRequest

QUESTIONS = ("ip", "mac", "nic", "auto")


class Question(Struct, frozen=True, forbid_unknown_fields=True):
    """Give exactly one of sysinfo, vm, node and vm_uuid.

    `purpose` is for the questions ip and mac. For the question nic, `nic` is a MAC, a name or an address.
    """

    purpose: str = ADMIN
    nic: str = ""
    sysinfo: dict[str, Any] | None = None
    vm: dict[str, Any] | list[Any] | None = None
    node: str | None = None
    vm_uuid: str | None = None


def answer(kind: str, question: Question, services: netconfig.Services | None) -> Any:
    """Answers one of QUESTIONS about the one server or VM that `question` gives."""
    sources = (question.sysinfo, question.node, question.vm, question.vm_uuid)
    given = [source for source in sources if source is not None]
    if len(given) != 1:
        raise BadRequest("give one of sysinfo, vm, node and vm-uuid")
    subject: Any = given[0]
    is_node = question.sysinfo is not None or question.node is not None
    if kind == "auto":
        auto_metadata = netconfig.node_auto_metadata if is_node else netconfig.vm_auto_metadata
        return auto_metadata(subject, services)
    if kind == "nic":
        nic_purpose = netconfig.node_nic_purpose if is_node else netconfig.vm_nic_purpose
        return nic_purpose(subject, question.nic, services)
    if kind == "ip":
        find = netconfig.node_ip if is_node else netconfig.vm_ip
    else:
        find = netconfig.node_mac if is_node else netconfig.vm_mac
    return find(subject, question.purpose.strip(), services)
