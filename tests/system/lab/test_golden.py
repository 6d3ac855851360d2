"""Boots recorded from sdc-booter, replayed to a booter with that config.json, on the real ports."""

import hashlib
import json
import socket

import pytest

from tests.support.cnapi import Cnapi
from tests.support.lab.network import Host
from tests.support.napi import Napi
from tests.support.needs import reference
from tests.support.packets import Seen

OPTIONS = ("subnet_mask", "router", "name_server", "lease_time", "message-type", "server_id")


def load_napi(napi, state):
    for table, name, key in (
        (napi.tags, "nic_tags", "name"),
        (napi.networks, "networks", "uuid"),
        (napi.pools, "network_pools", "uuid"),
        (napi.aggregations, "aggregations", "id"),
    ):
        table.update({each[key]: each for each in state[name]})
    for nic in state["nics"]:
        napi.put_nic(nic)


def essence(reply):
    options = {name: reply.options.get(name) for name in OPTIONS}
    return reply.header.xid, reply.mac, reply.ip, reply.header.siaddr, reply.file, options, reply.relay_info


def without_what_varies(text, changed_mac):
    """As a list of pairs at every level, so that the order of keys counts."""
    document = json.loads(text)
    assert text == json.dumps(document, indent=2).encode()
    document["nictags"].sort(key=lambda tag: tag["name"])
    for vnic in document["vnics"]:
        for key in ("created_timestamp", "modified_timestamp") if vnic["mac"] == changed_mac else ():
            vnic.pop(key, None)
    return json.loads(json.dumps(document), object_pairs_hook=list)


@pytest.mark.parametrize("served_by", ["booter", "other-servers"])
@pytest.mark.parametrize("number", range(1, 13))
def test_recorded_boot(lab_tools, start_daemon, tmp_path, cleanup, number, served_by):
    (folder,) = reference("triton/golden").glob(f"{number:02}-*")
    root = tmp_path / "root"
    case = json.loads((folder / "case.json").read_text().replace("/tftpboot", str(root)))
    head, outside = Host(cleanup), Host(cleanup)
    head.cable("head0", outside, "eth0")
    head.sh("ip addr add 10.64.0.9/24 dev head0; ip route add default via 10.64.0.1")
    outside.sh("for net in 64.0 65.1 65.2; do ip addr add 10.$net.1/24 dev eth0; done")
    services = {"napi": Napi(head), "cnapi": Cnapi(head)}
    load_napi(services["napi"], case["napi"])
    services["cnapi"].load(case["cnapi"])
    for name, service in services.items():
        cleanup.callback(service.close)
        case["config"][name]["url"] = service.url
        if name in case["down"]:
            service.stop()
    for name, content in case["files"].items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    own = {"booter": {"server": {"tftp": False, "http": False}}} if served_by == "other-servers" else {}
    start_daemon(case["config"] | own, prefix=head.prefix)

    replies = json.loads((folder / "expected/replies.json").read_text())
    for request, expected in zip(case["requests"], replies, strict=True):
        (source, source_port), (to, port) = (request[key].split(":") for key in ("from", "to"))
        assert expected["to"] == request["from"].replace("0.0.0.0", "255.255.255.255")
        with outside.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
            sock.bind((source, int(source_port)))
            sock.settimeout(10)
            sock.sendto(bytes.fromhex(request["hex"]), (to, int(port)))
            assert essence(Seen(sock.recv(4096))) == essence(Seen(bytes.fromhex(expected["hex"])))

    def fetch(name):
        if own:
            return (root / name).read_bytes()
        by_tftp = outside.sh(f"busybox tftp -g -l - -r {name} 10.64.0.9")
        assert by_tftp == outside.sh(f"busybox wget -Y off -qO - http://10.64.0.9/{name}")
        return by_tftp.encode()

    written = folder / "expected/tftpboot"
    files = {name: text.encode() for name, text in case["files"].items() if name.startswith("bootfs/")}
    files |= {
        str(each.relative_to(written)): each.read_bytes() for each in written.rglob("*") if each.is_file()
    }
    files = {name: content for name, content in files.items() if "cache/" not in name}
    assert len(files) >= 4
    was_changed = services["napi"].count("POST", "/") + services["napi"].count("PUT", "/")
    for name, content in files.items():
        if name.endswith("networking.json"):
            ours, changed = fetch(name), case["mac"] if was_changed else None
            assert without_what_varies(ours, changed) == without_what_varies(content, changed)
            assert fetch(f"{name}.hash").decode() == hashlib.sha1(ours).hexdigest()
        elif not name.endswith("networking.json.hash"):
            assert fetch(name) == content, name
