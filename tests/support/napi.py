"""A stand-in for NAPI: a real HTTP server, held to recordings by test_napi_stand_in.py."""

import asyncio
import ipaddress
import threading
import uuid
from collections import Counter

from aiohttp import web

ADMIN_UUID = "00000000-aaaa-4000-8000-000000000001"
COLLIDING = 16  # with more provisions than this in one network, NAPI starts to fail


def _missing(what):
    return web.json_response({"code": "ResourceNotFound", "message": f"{what} not found"}, status=404)


def _invalid(*errors):
    body = {"code": "InvalidParameters", "message": "Invalid parameters", "errors": errors}
    return web.json_response(body, status=422)


def _bad(field, message, code="InvalidParameter", **more):
    return {"field": field, "code": code, "message": message, **more}


def _mac(request):
    return bytes.fromhex(request.match_info["mac"]).hex(":")


def _page(request, items):
    for key in request.query.keys() - {"limit", "offset"}:
        items = [each for each in items if each.get(key) in request.query[key].split(",")]
    offset = int(request.query.get("offset", 0))
    return web.json_response(items[offset : offset + int(request.query.get("limit", 1000))])


class Napi:
    def __init__(self):
        self.tags, self.networks, self.pools, self.nics = set(), {}, {}, {}
        self.used = set()  # every address ever given
        self.calls = []
        self.delay = 0.0
        self.provision_delay = 0.0
        self.outage = None  # a function that makes the answer to every call
        self.provision_faults = []  # for the next provisions: "500-before", "500-after" or "hang-after"
        self.most_in_flight = Counter()
        self._in_flight = Counter()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self.port = 0
        self.start()

    def start(self):
        app = web.Application(middlewares=[self._weather])
        app.router.add_get("/network_pools", self._list(self.pools))
        app.router.add_get("/networks", self._list(self.networks))
        app.router.add_get("/nics", self._list(self.nics))
        app.router.add_get("/nics/{mac}", self._get_nic)
        app.router.add_put("/nics/{mac}", self._give_address)
        app.router.add_delete("/nics/{mac}", self._delete_nic)
        app.router.add_post("/networks/{target}/nics", self._provision)
        self._runner = web.AppRunner(app, shutdown_timeout=0.05)
        self._run(self._runner.setup())
        self._run(web.TCPSite(self._runner, "127.0.0.1", self.port).start())
        self.port = self._runner.addresses[0][1]

    def stop(self):
        self._run(self._runner.cleanup())

    def close(self):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    @property
    def section(self):
        return f'[napi]\nurl = "http://127.0.0.1:{self.port}"\nadmin_uuid = "{ADMIN_UUID}"\n'

    def count(self, method, *prefixes):
        return sum(verb == method and path.startswith(prefixes) for verb, path, _ in self.calls)

    def add_network(self, tag, prefix, last=250, in_pool=True, **more):
        key = str(uuid.UUID(int=len(self.networks) + 1))
        self.tags.add(tag)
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
            empty = {"uuid": "pool", "name": "admin", "networks": [], "nic_tags_present": []}
            pool = self.pools.setdefault("pool", empty)
            pool["networks"].append(key)
            pool["nic_tags_present"] = sorted({*pool["nic_tags_present"], tag})

    @web.middleware
    async def _weather(self, request, handler):
        self.calls.append(
            (request.method, request.path, await request.json() if request.can_read_body else None)
        )
        await asyncio.sleep(self.delay)
        return self.outage() if self.outage else await handler(request)

    def _list(self, table):
        async def handler(request):
            return _page(request, [table[key] for key in sorted(table)])

        return handler

    async def _get_nic(self, request):
        nic = self.nics.get(_mac(request))
        return web.json_response(nic) if nic else _missing("nic")

    async def _delete_nic(self, request):
        return web.Response(status=204) if self.nics.pop(_mac(request), None) else _missing("nic")

    async def _give_address(self, request):
        nic, body = self.nics.get(_mac(request)), await request.json()
        if nic is None:
            return _missing("nic")
        return (
            web.json_response(nic)
            if "ip" in nic
            else self._assign(nic, body["network_uuid"], body["nic_tag"])
        )

    async def _provision(self, request):
        body = await request.json()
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
        answer = self._assign(
            body | {"primary": False, "state": "provisioning"}, request.match_info["target"], tag
        )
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
                keys = ("gateway", "mtu", "netmask", "nic_tag", "resolvers", "vlan_id", "routes")
                nic |= {key: network[key] for key in keys if key in network}
                self.put_nic(nic | {"ip": ip, "network_uuid": network["uuid"]})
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
