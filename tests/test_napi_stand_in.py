"""Holds the stand-in to recordings of the real NAPI, for every kind of call that booter makes."""

import json
import re
from collections import Counter
from urllib.parse import urlencode

from tests.support.daemon import http
from tests.support.needs import reference

PROVISION_KEYS = {"mac", "owner_uuid", "belongs_to_uuid", "belongs_to_type", "nic_tag", "nic_tags_provided"}
FILTERS = {"/network_pools": "name", "/networks": "nic_tag", "/nics": "network_uuid"}


def kind_of_call(exchange, napi):
    """None for a call that booter never makes."""
    method, path, query, body = (exchange[key] for key in ("method", "path", "query", "body"))
    if method == "GET" and path in FILTERS:
        is_page = query.keys() == {"limit", "offset"} and exchange["status"] == 200
        return f"GET {path}" if is_page or query.keys() == {FILTERS[path]} else None
    if method == "POST" and re.fullmatch(r"/networks/[^/]+/nics", path):
        is_ours = body.keys() == PROVISION_KEYS and body["belongs_to_type"] == "other"
        return "POST" if is_ours and re.fullmatch(r"\w+", body["nic_tag"]) else None
    if not (match := re.fullmatch(r"/nics/([0-9a-f]{12})", path)):
        return None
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
        napi.tags.add(result["name"])
    elif path in ("/networks", "/network_pools"):
        (napi.networks if path == "/networks" else napi.pools)[result["uuid"]] = result
    elif "mac" in result:
        napi.put_nic(result)


def comparable(value):
    """Without timestamps, and without the order of NICs within a page."""
    if isinstance(value, list):
        return sorted(map(comparable, value), key=lambda each: each.get("mac", ""))
    return value and {key: each for key, each in value.items() if not key.endswith("_timestamp")}


def test_stand_in_answers_as_napi_did(napi):
    checked = Counter()
    for exchange in json.loads(reference("triton/napi-exchanges.json").read_text()):
        if (kind := kind_of_call(exchange, napi)) is None:
            take_effect(exchange, napi)
            continue
        path = f"{exchange['path']}?{urlencode(exchange['query'])}"
        body = exchange["body"] and json.dumps(exchange["body"])
        response = http(("127.0.0.1", napi.port), exchange["method"], path, body)
        answer = response.status, comparable(json.loads(response.body or "null"))
        assert answer == (exchange["status"], comparable(exchange["response"])), exchange["what"]
        checked[kind] += 1
    assert checked.keys() == {*(f"GET {path}" for path in FILTERS), "GET nic", "DELETE nic", "POST", "PUT"}
    assert checked.total() >= 40
