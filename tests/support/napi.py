"""A stand-in for NAPI: held to recordings by test_fake_services.py."""

import asyncio
import ipaddress
import re
import uuid
from collections import Counter

from aiohttp import web

from tests.support import napi_rules as rules
from tests.support.stand_in import StandIn, missing

ADMIN_UUID = "00000000-aaaa-4000-8000-000000000001"
POOL_UUID = "00000000-bbbb-4000-8000-000000000001"  # of the pool named admin
_FROM_NETWORK = ("gateway", "mtu", "netmask", "nic_tag", "resolvers", "vlan_id", "routes")
COLLIDING = 16  # with more provisions than this in one network, NAPI starts to fail


def rack_prefix(rack, net=10):
    return f"{net}.{65 + rack // 256}.{rack % 256}"


def _invalid(*errors):
    are_missing = all(error["code"] == "MissingParameter" for error in errors)
    message = "Missing parameters" if are_missing else "Invalid parameters"
    body = {"code": "InvalidParameters", "message": message, "errors": errors}
    return web.json_response(body, status=422)


def _bad(field, message, code="InvalidParameter", **more):
    return {"field": field, "code": code, "message": message, **more}


def _mac(request):
    return bytes.fromhex(re.sub("[:-]", "", request.match_info["mac"])).hex(":")


def _with_mac(handler):
    async def checked(request):
        errors = rules.errors_in(request.match_info, {"mac": rules.mac})
        return _invalid(*errors) if errors else await handler(request)

    return checked


def _page(request, items, order):
    query = request.query
    if errors := rules.errors_in_listing(request.path, query):
        return _invalid(*errors)
    if "fabric" in query:
        items = [item for item in items if bool(item.get("fabric")) == (query["fabric"] == "true")]
    for key in set(query) - {"fabric", *rules.PAGING}:
        wanted = set(",".join(query.getall(key)).split(","))
        items = [item for item in items if item.get(key) in wanted]
    offset = int(query.get("offset", 0))
    items = sorted(items, key=lambda item: item[order])
    page = items[offset : offset + int(query.get("limit", rules.MAX_LIMIT))]
    return web.json_response(sorted(page, key=lambda item: "ip" in item))


class Napi(StandIn):
    def __init__(self, host=None):
        self.tags, self.networks, self.pools, self.nics, self.aggregations = {}, {}, {}, {}, {}
        self.used = set()  # every address ever given
        self.provision_delay = 0.0
        self.provision_faults = []  # for the next provisions: "500-before", "500-after" or "hang-after"
        self.most_in_flight = Counter()
        self._in_flight = Counter()
        super().__init__(host)

    def routes(self):
        return [
            web.get("/ping", self._ping),
            web.get("/nic_tags", self._list(self.tags, "name")),
            web.get("/aggregations", self._list(self.aggregations, "id")),
            web.get("/network_pools", self._list(self.pools, "uuid")),
            web.get("/networks", self._list(self.networks, "name")),
            web.get("/networks/{uuid}", self._get_network),
            web.get("/network_pools/{uuid}", self._get_pool),
            web.get("/nics", self._list(self.nics, "mac")),
            web.get("/nics/{mac}", _with_mac(self._get_nic)),
            web.put("/nics/{mac}", _with_mac(self._give_address)),
            web.delete("/nics/{mac}", _with_mac(self._delete_nic)),
            web.post("/networks/{target}/nics", self._provision),
        ]

    @property
    def section(self):
        return f'[napi]\nurl = "{self.url}"\nadmin_uuid = "{ADMIN_UUID}"\n'

    def add_tag(self, name, mtu=1500):
        assert re.fullmatch(rules.TAG_NAME, name), "NAPI would refuse this nic tag"
        self.tags.setdefault(name, {"mtu": mtu, "name": name, "uuid": str(uuid.UUID(int=len(self.tags)))})

    def add_network(self, tag, prefix, last=250, in_pool=True, **more):
        key = str(uuid.UUID(int=len(self.networks) + 1))
        self.add_tag(tag)
        self.networks[key] = {
            "uuid": key,
            "name": tag,
            "nic_tag": tag,
            "subnet": f"{prefix}.0/24",
            "netmask": "255.255.255.0",
            "provision_start_ip": f"{prefix}.20",
            "provision_end_ip": f"{prefix}.{last}",
            "mtu": 1500,
            "vlan_id": 0,
            "resolvers": [],
        } | (more or {"gateway": f"{prefix}.1"})
        if in_pool:
            self.add_to_pool(key)
        return key

    def add_to_pool(self, network_uuid, number=1):
        """Puts a network in the pool named admin or, with another number, in admin_NUMBER."""
        key = str(uuid.UUID(int=uuid.UUID(POOL_UUID).int + number - 1))
        name = "admin" if number == 1 else f"admin_{number}"
        pool = self.pools.setdefault(key, {"uuid": key, "name": name, "networks": [], "nic_tags_present": []})
        assert len(pool["networks"]) < rules.MAX_POOL_NETWORKS, "maximum 64 networks per network pool"
        pool["networks"].append(network_uuid)
        pool["nic_tags_present"] = sorted({*pool["nic_tags_present"], self.networks[network_uuid]["nic_tag"]})

    def add_racks(self, numbers, net=10):
        """Gives rack N the Nth /24 from NET.65.0.0, and fills the admin pools one after another."""
        for rack in numbers:
            key = self.add_network(f"admin_rack_{rack}", rack_prefix(rack, net), in_pool=False)
            pooled = sum(len(pool["networks"]) for pool in self.pools.values())
            self.add_to_pool(key, 1 + pooled // rules.MAX_POOL_NETWORKS)

    async def _ping(self, _):
        config = {"fabrics_enabled": False, "subnet_alloc_enabled": False}
        return web.json_response(
            {"config": config, "healthy": True, "services": {"moray": "online"}, "status": "OK"}
        )

    def _list(self, table, order):
        async def handler(request):
            return _page(request, table.values(), order)

        return handler

    async def _get_network(self, request):
        found = self.networks.get(request.match_info["uuid"])
        return web.json_response(found) if found else missing("network")

    async def _get_pool(self, request):
        if errors := rules.errors_in(request.match_info, {"uuid": rules.uuid}):
            return _invalid(*errors)
        found = self.pools.get(request.match_info["uuid"])
        return web.json_response(found) if found else missing("network pool")

    async def _get_nic(self, request):
        nic = self.nics.get(_mac(request))
        return web.json_response(nic) if nic else missing("nic")

    async def _delete_nic(self, request):
        return web.Response(status=204) if self.nics.pop(_mac(request), None) else missing("nic")

    async def _give_address(self, request):
        nic, body = self.nics.get(_mac(request)), await request.json()
        if nic is None:
            return missing("nic")
        if errors := rules.errors_in(body, rules.NIC_FIELDS):
            return _invalid(*errors)
        if "ip" in body:
            return self._move(nic, body)
        return (
            web.json_response(nic)
            if "ip" in nic
            else self._assign(nic, body["network_uuid"], body["nic_tag"])
        )

    def _move(self, nic, body):
        """Only a server's address is protected."""
        for holder in self.nics.values():
            if holder.get("ip") == body["ip"] and holder["belongs_to_type"] == "server":
                return _invalid(_bad("ip", "IP in use by server", "UsedBy"))
        kept = {key: value for key, value in nic.items() if key not in _FROM_NETWORK}
        self.put_nic(self.on_network(kept, body["network_uuid"], body["ip"]) | body)
        return web.json_response(self.nics[nic["mac"]])

    def on_network(self, nic, network_uuid, ip):
        network = self.networks[network_uuid]
        copied = {key: network[key] for key in _FROM_NETWORK if key in network}
        placed = nic | {"ip": ip} | copied | {"network_uuid": network_uuid}
        if network.get("fabric"):
            placed["nic_tag"] += f"/{network.get('vnet_id', 1)}"
        if "nic_tags_provided" in placed:  # NAPI's order, which networking.json keeps
            placed["nic_tags_provided"] = placed.pop("nic_tags_provided")
        return placed

    async def _provision(self, request):
        body = await request.json()
        values = body | {"network_uuid": request.match_info["target"]}
        if errors := rules.errors_in(values, rules.NIC_FIELDS, required=rules.NIC_OWNER):
            return _invalid(*errors)
        tag = body["nic_tag"]
        fault = self.provision_faults.pop(0) if self.provision_faults else None
        self._in_flight[tag] += 1
        self.most_in_flight[tag] = max(self.most_in_flight[tag], self._in_flight[tag])
        is_colliding = self._in_flight[tag] > COLLIDING
        await asyncio.sleep(self.provision_delay)
        self._in_flight[tag] -= 1
        if fault == "500-before" or is_colliding:
            return web.json_response({"code": "InternalError", "message": "Internal error"}, status=500)
        if tag not in self.tags:
            return _invalid(
                _bad("nic_tag", "nic tag does not exist"),
                _bad("nic_tags_provided", "nic tag does not exist", invalid=[tag]),
            )
        if body["mac"] in self.nics:
            return _invalid(_bad("mac", "Already exists", "Duplicate"))
        nic = {key: body[key] for key in ("belongs_to_type", "belongs_to_uuid", "mac", "owner_uuid")}
        nic |= {"primary": False, "state": "provisioning"}
        nic |= {"nic_tags_provided": body["nic_tags_provided"]} if body.get("nic_tags_provided") else {}
        answer = self._assign(nic, request.match_info["target"], tag)
        if fault == "hang-after":
            await asyncio.sleep(30)
        return web.json_response({"code": "InternalError"}, status=500) if fault else answer

    def _assign(self, nic, target, tag):
        if target == "admin":
            target = next(key for key, network in self.networks.items() if network["name"] == "admin")
        pool = self.pools.get(target)
        if not pool and target not in self.networks:
            return _invalid(_bad("network_uuid", "network does not exist"))
        networks = [self.networks[key] for key in sorted(pool["networks"] if pool else [target])]
        owners = None if pool else networks[0].get("owner_uuids")
        if owners and nic["owner_uuid"] not in owners:
            return _invalid(_bad("owner_uuid", "network owner_uuids do not match"))
        if not (matching := [each for each in networks if each["nic_tag"] == tag]):
            have = f'(have "{tag}" and "{networks[0]["nic_tag"]}")'
            problem = (
                f"No networks in network pool {target} match provisioning constraints"
                if pool
                else f"The nic_tag of all specified IPv4 and IPv6 networks must match {have}"
            )
            return _invalid(_bad("network_uuid", problem))
        for network in matching:
            if ip := self._free_address(network):
                self.put_nic(self.on_network(nic, network["uuid"], ip))
                return web.json_response(self.nics[nic["mac"]])
        if pool:
            return _invalid(_bad("network_uuid", f"All networks in pool {target} are full"))
        full = {"code": "SubnetFull", "message": "no more free IPs", "network_uuid": target}
        return web.json_response(full, status=507)

    def put_nic(self, nic):
        self.nics[nic["mac"]] = nic
        self.used.add(nic.get("ip"))

    def _free_address(self, network):
        """The lowest never used; freed ones come last."""
        first, last = (int(ipaddress.ip_address(network[f"provision_{end}_ip"])) for end in ("start", "end"))
        taken = {
            network.get("gateway"),
            *network["resolvers"],
            *(nic.get("ip") for nic in self.nics.values()),
        }
        free = [ip for each in range(first, last + 1) if (ip := str(ipaddress.ip_address(each))) not in taken]
        return min(free, key=lambda ip: ip in self.used, default=None)
