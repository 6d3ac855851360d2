"""Holds the stand-ins to what is on record of NAPI and CNAPI, for every kind of call that booter makes."""

import json
import re
from collections import Counter
from urllib.parse import urlencode

from tests.support.daemon import http
from tests.support.needs import reference

PROVISION_KEYS = {"mac", "owner_uuid", "belongs_to_uuid", "belongs_to_type", "nic_tag", "nic_tags_provided"}
MOVE_KEYS = {"network_uuid", "ip", "nic_tag", "nic_tags_provided"}
FILTERS = {
    "/network_pools": [{"name"}],
    "/networks": [{"nic_tag"}, {"name"}, set()],
    "/nics": [{"network_uuid"}, {"belongs_to_uuid"}],
    "/aggregations": [{"belongs_to_uuid"}],
    "/nic_tags": [set()],
    "/ping": [set()],
}


def kind_of_call(exchange, napi):
    """None for a call that booter never makes."""
    method, path, query, body = (exchange[key] for key in ("method", "path", "query", "body"))
    if method == "GET" and path in FILTERS:
        is_ours = query.keys() == {"limit", "offset"} or query.keys() in FILTERS[path]
        return f"GET {path}" if is_ours and exchange["status"] == 200 else None
    if method == "GET" and (match := re.fullmatch(r"(/networks|/network_pools)/[0-9a-f-]{36}", path)):
        return f"GET one of {match[1]}"
    if method == "POST" and re.fullmatch(r"/networks/[^/]+/nics", path):
        is_ours = body.keys() | {"nic_tags_provided"} == PROVISION_KEYS and body["belongs_to_type"] == "other"
        return "POST" if is_ours and re.fullmatch(r"\w+", body["nic_tag"]) else None
    if not (match := re.fullmatch(r"/nics/([0-9a-f]{12})", path)):
        return None
    if method == "PUT" and body.keys() == MOVE_KEYS:
        return "PUT move"
    if method == "PUT":
        has_address = "ip" in napi.nics.get(bytes.fromhex(match[1]).hex(":"), {})
        return "PUT" if body.keys() == {"network_uuid", "nic_tag"} and not has_address else None
    return f"{method} nic"


def take_effect(exchange, napi):
    """Someone else's call: the stand-in is only told its outcome."""
    method, path, result = exchange["method"], exchange["path"], exchange["response"]
    if method == "GET" or exchange["status"] != 200:
        return
    if path == "/nic_tags":
        napi.tags[result["name"]] = result
    elif path == "/aggregations":
        napi.aggregations[result["id"]] = result
    elif path in ("/networks", "/network_pools"):
        (napi.networks if path == "/networks" else napi.pools)[result["uuid"]] = result
    elif "mac" in result:
        napi.put_nic(result)


def comparable(value):
    """Without timestamps, and without the order of NICs within a page."""
    if isinstance(value, list):
        return sorted(map(comparable, value), key=lambda each: each.get("mac", ""))
    return value and {key: each for key, each in value.items() if not key.endswith("_timestamp")}


def answer_to(exchange, service):
    path = f"{exchange['path']}?{urlencode(exchange['query'])}"
    body = exchange["body"] and json.dumps(exchange["body"])
    response = http(("127.0.0.1", service.port), exchange["method"], path, body)
    return response.status, json.loads(response.body or "null")


def test_stand_in_answers_as_napi_did(napi):
    checked = Counter()
    for exchange in json.loads(reference("triton/napi-exchanges.json").read_text()):
        if (kind := kind_of_call(exchange, napi)) is None:
            take_effect(exchange, napi)
            continue
        status, answer = answer_to(exchange, napi)
        expected = exchange["status"], comparable(exchange["response"])
        assert (status, comparable(answer)) == expected, exchange["what"]
        checked[kind] += 1
    writes = {"DELETE nic", "POST", "PUT", "PUT move"}
    by_uuid = ("GET one of /networks", "GET one of /network_pools")
    assert checked.keys() == {*(f"GET {path}" for path in FILTERS), "GET nic", *by_uuid, *writes}
    assert checked.total() >= 49


def test_stand_in_answers_as_cnapis_source_says(cnapi):
    cnapi.load(json.loads(reference("triton/golden/05-tftp-unsetup-server/case.json").read_text())["cnapi"])
    checked = Counter()
    for exchange in json.loads(reference("triton/cnapi-exchanges.json").read_text()):
        path, query = exchange["path"], exchange["query"]
        is_listing = path == "/servers" and query.keys() <= {"hostname", "limit", "offset"}
        if path.startswith("/boot/") or (is_listing and exchange["status"] == 200) or query == {"os": "true"}:
            assert answer_to(exchange, cnapi) == (exchange["status"], exchange["response"]), exchange["what"]
            checked[path.split("/")[1]] += 1
    assert checked == {"boot": 5, "servers": 6, "platforms": 1}
