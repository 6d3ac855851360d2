"""The plan for each kind of request, with no inventory, socket or clock."""

import pytest

from booter.config.site_file import load_site
from booter.dhcp.plan import Action, Client, plan, refused, screen
from booter.dhcp.request import read_request
from booter.dhcp.wire import MessageType, decode
from booter.model.addresses import Ip
from booter.model.lease import AddressState, Assignment
from booter.model.nic_tag import NicTag
from booter.model.node import Node
from booter.model.refusal import Reason, Refusal, Trouble
from booter.relay82.locate import locate
from booter.sockets import Arrival
from tests.support.head import RACK_100
from tests.support.packets import UEFI, mac, packet
from tests.support.sites import SERVER, two_racks, write_site

OFFER, ACK, NAK = MessageType.OFFER, MessageType.ACK, MessageType.NAK
OWN, OTHER, FAR, PEER = "192.168.100.10", "192.168.100.11", "192.168.222.10", "10.64.0.10"

DISCOVER = {"kind": "discover"}
PROBE = DISCOVER | {"options": [*UEFI, (77, b"booter-probe")]}


def select(ip, server=SERVER):
    return {"kind": "request", "ip": ip, "server": server}


def init_reboot(ip):
    return {"kind": "request", "ip": ip}


def renew(ip):
    return {"kind": "request", "ciaddr": ip}


def inform(ip):
    return {"kind": "inform", "ciaddr": ip}


def holding(ip, state=AddressState.LEASE):
    tag = NicTag.parse(f"admin_rack_{ip.split('.')[2]}")
    return Client([Assignment(mac(1), Ip.parse(ip), tag, state)])


def request_of(fields):
    fields = RACK_100 | {"options": UEFI} | fields
    data = packet(fields.pop("kind"), mac(1), **fields)
    return read_request(decode(data), Arrival(("10.64.0.1", 67), Ip.parse(SERVER), 1, False))


def summary(decision):
    reason = decision.refusal and decision.refusal.reason
    return decision.reply, str(decision.ip) if decision.ip else None, reason, decision.action


@pytest.fixture
def planned(tmp_path):
    def planned(fields, client, leases=""):
        site = load_site(write_site(tmp_path, two_racks(f"[leases]\n{leases}")))
        request = request_of(fields)
        return plan(request, locate(request.evidence, site), client, site)

    return planned


@pytest.mark.parametrize(
    "fields, client, expected",
    [
        (DISCOVER, Client(), (OFFER, None, None, Action.CHOOSE)),
        (PROBE, Client(), (OFFER, None, None, Action.PREVIEW)),
        (DISCOVER, holding(OWN), (OFFER, OWN, None, None)),
        (DISCOVER, holding(OWN, AddressState.RETIRED), (OFFER, OWN, None, None)),
        (DISCOVER, holding(FAR), (OFFER, None, None, Action.CHOOSE)),
        (DISCOVER, holding(FAR, AddressState.PIN), (None, None, "moved-rack", None)),
        (select(OWN), Client(), (ACK, OWN, None, Action.LEASE)),
        (select(OWN), holding(FAR), (ACK, OWN, None, Action.LEASE)),
        (select(OTHER), holding(OWN), (NAK, None, "address-taken", None)),
        (select(FAR), Client(), (NAK, None, "wrong-subnet", None)),
        (init_reboot(OWN), holding(OWN), (ACK, OWN, None, Action.LEASE)),
        (init_reboot(OWN), Client(), (None, None, "unknown-node", None)),
        (init_reboot(FAR), holding(FAR), (NAK, None, "moved-rack", None)),
        (renew(OWN), Client(), (ACK, OWN, None, Action.LEASE)),
        (renew(OWN), holding(FAR), (NAK, None, "address-taken", None)),
        (renew(OWN), holding(OWN, AddressState.OUT_OF_RANGE), (None, None, "wrong-address", None)),
        (inform(OTHER), Client(), (ACK, OTHER, None, None)),
        (inform(FAR), Client(), (None, None, "wrong-subnet", None)),
        (
            DISCOVER,
            Client(cannot_boot=Refusal(Reason.NO_KERNEL_FOR_ARCH, "")),
            (None, None, "no-kernel-for-arch", None),
        ),
    ],
)
def test_each_request_gets_its_answer(planned, fields, client, expected):
    assert summary(planned(fields, client)) == expected


@pytest.mark.parametrize(
    "leases, client, expected",
    [
        ("enroll = false", Client(), (None, None, "unknown-node", None)),
        ("enroll = false", Client(node=Node("cn1", mac(1))), (OFFER, None, None, Action.CHOOSE)),
        ('on_move = "refuse"', holding(FAR), (None, None, "moved-rack", None)),
    ],
)
def test_the_site_files_lease_settings_bear_on_a_discover(planned, leases, client, expected):
    assert summary(planned(DISCOVER, client, leases)) == expected


@pytest.mark.parametrize(
    "fields, reason, reply",
    [
        (DISCOVER, Reason.POOL_EXHAUSTED, None),
        (select(OWN), Reason.ADDRESS_TAKEN, NAK),
        (select(OWN), Reason.WRONG_ADDRESS, NAK),
        (renew(OWN), Reason.ADDRESS_TAKEN, NAK),
        (renew(OWN), Reason.WRONG_ADDRESS, None),
    ],
)
def test_a_refused_action_is_a_nak_only_on_certain_knowledge(planned, fields, reason, reply):
    decision = refused(request_of(fields), planned(fields, Client()), Refusal(reason, ""))
    assert summary(decision)[:3] == (reply, None, reason)


def test_a_client_that_is_served_gets_a_remark_on_what_is_amiss(planned):
    assert f"is also given to {mac(2)}" in planned(DISCOVER, Client(relay_holder=mac(2))).remark
    clash = planned(DISCOVER, Client(clash=Trouble("it is on the port of cn1"), relay_holder=mac(2)))
    assert clash.remark == clash.clash.message == "it is on the port of cn1"


@pytest.mark.parametrize(
    "fields, expected",
    [
        (select(OWN, "10.9.9.9"), (None, None, "other-server", Action.WITHDRAW)),
        (select(OWN, PEER), (None, None, None, None)),
        ({"kind": "release", "ciaddr": OWN}, (None, None, None, None)),
        ({"kind": "decline", "ip": OWN}, (None, None, None, Action.DECLINE)),
        (DISCOVER | {"giaddr": "10.255.0.1", "circuit": "7"}, (None, None, "unknown-rack", None)),
        (DISCOVER, None),
        (select(OWN), None),
    ],
)
def test_some_requests_are_decided_without_a_look_up(tmp_path, fields, expected):
    site, request = load_site(write_site(tmp_path, two_racks())), request_of(fields)
    decision = screen(request, locate(request.evidence, site), site, [Ip.parse(PEER)])
    assert (decision and summary(decision)) == expected
