"""Two daemons on one PostgreSQL database, both active."""

from unittest.mock import ANY

import pytest

from tests.support.cluster import FIRST, SECOND, Helpers, at, start_head
from tests.support.daemon import http, wait_for
from tests.support.machines import INSTALLER, Machine
from tests.support.metrics import scrape
from tests.support.packets import IPXE, mac
from tests.support.sites import loopback_rack, loopback_site, node, ranges

pytestmark = pytest.mark.only_on("postgres")

SITE = loopback_site(loopback_rack(100), node("cn1", mac(1)), platform=INSTALLER)
ONE_ADDRESS = loopback_site(loopback_rack(100, ranges("127.65.100", 10, 10)))


@pytest.fixture
def start(tmp_path, database, cleanup):
    def start(text=SITE):
        heads = [start_head(tmp_path, cleanup, text, database, address) for address in (FIRST, SECOND)]
        heads[0].logged("head-up", SECOND)
        relay = Helpers(heads, "127.65.100.1", "100")
        cleanup.callback(relay.sock.close)
        return *heads, relay

    return start


def test_both_offer_the_same_address_and_only_the_one_named_acks(start):
    first, second, relay = start()
    for number in range(1, 11):
        assert len(set(relay.offers(mac(number)).values())) == 1
        named, other = (first, second) if number % 2 else (second, first)
        ip = relay.lease_from(named, mac(number)).ip
        other.logged("left-to-peer", mac(number), f"peer={named.address}")
        assert set(relay.offers(mac(number), IPXE).values()) == {ip}
    assert relay.receive(0.2) is None
    assert first.json("racks") == second.json("racks") and first.json("racks")[0]["free"] == 243
    assert first.api("GET", "/v1/status")[1]["refusals"] == {}


def test_either_head_serves_a_renewal_a_script_a_file_and_the_done_call(start, relay_for):
    first, second, _ = start()
    on_first, on_second = (Machine(each, relay_for(each, 100), mac(1)) for each in (first, second))
    script = on_first.order().lease(IPXE).file
    on_second.ip = on_first.ip
    assert b"host=cn1" in on_second.fetch(script).body
    assert on_second.relay.ask("request", mac(1), ciaddr=on_first.ip).kind == "ack"

    assert on_first.boot() == "installer"
    assert on_second.fetch(on_first.args["url"]).body == f"cn1 {on_first.ip}\n".encode()
    assert on_second.fetch(on_first.args["done"], "POST").status == 200
    assert on_first.boot() == "disk"


def test_boot_replace_and_release_reach_the_other_head(start, relay_for):
    first, second, _ = start()
    relay = relay_for(second, 100)
    old, new = Machine(second, relay, mac(1)), Machine(second, relay, mac(2))
    old.install()
    first.json("boot", "cn1", "rescue", "--once")
    assert [old.boot(), old.boot()] == ["rescue", "disk"]

    first.json("replace", mac(1), mac(2))
    wait_for(lambda: relay.ask("discover", mac(2)).ip == old.ip, "the new NIC to be offered the address")
    assert (new.boot(), new.listed["hostname"]) == ("disk", "cn1")
    assert relay.ask("request", mac(1), ciaddr=old.ip).kind == "nak"

    released = first.json("release", "cn1", "--yes")
    assert released == {"mac": mac(2), "released": [old.ip], "warnings": [ANY]}
    wait_for(lambda: relay.ask("request", mac(3), ip=old.ip, server=SECOND).kind == "ack", "its reuse")


def test_explain_shows_what_each_head_saw(start):
    first, second, relay = start()
    relay.lease_from(first, mac(1))
    expected = {(FIRST, "offer"), (SECOND, "offer"), (FIRST, "ack"), (SECOND, "left-to-peer")}
    for head in (first, second):
        wait_for(
            lambda head=head: (
                {(each["head"], each["event"]) for each in head.json("explain", "cn1")["events"]} == expected
            ),
            "both heads' steps",
        )
        found = head.json("explain", "cn1")
        assert (found["stage"], found["cause"]) == ("leased", "loader-not-fetched")
        assert f"and {FIRST}," in found["message"], "the head that it was sent to"
    assert f"{SECOND}  left-to-peer" in first.run("explain", "cn1").stdout


def test_a_head_that_was_stopped_hears_of_the_boots_that_it_missed(start):
    first, second, relay = start()
    second.stop()
    relay.heads = [first]
    relay.lease_from(first, mac(1))
    second.start()
    wait_for(
        lambda: [each["event"] for each in second.json("explain", "cn1")["events"]] == ["offer", "ack"], "it"
    )
    assert second.json("nodes") == first.json("nodes")


def test_heads_whose_site_files_differ_say_so(start):
    first, second, _ = start()
    assert "differs" not in first.reload(f"# a comment\n{SITE}").stderr
    edited = SITE + loopback_rack(222)
    assert f"{SECOND} differs from this one's in networks;" in first.reload(edited).stderr
    second.logged("warning", f"{FIRST} differs from this one's in networks;")
    assert "differs in networks" in second.run("heads").stdout
    assert b"differs from this one's" in http(second.api_address, "GET", "/status/overview").body
    assert (scrape(second)("heads", state="up"), scrape(second)("heads_with_other_site")) == (1, 1)
    assert "differs" not in second.reload(at(SECOND, edited)).stderr
    wait_for(lambda: first.json("heads")["warnings"] == [], "agreement")


def test_a_freed_address_waits_for_a_head_that_is_away_until_that_is_forgotten(start):
    first, second, relay = start(ONE_ADDRESS)
    ip = relay.lease_from(second, mac(1)).ip
    refused = first.run("heads", "--forget", SECOND)
    assert refused.returncode == 1 and "is up; stop it first" in refused.stderr
    second.stop()
    relay.heads = [first]
    assert f"booter heads --forget {SECOND}" in first.run("release", mac(1)).stderr
    relay.send("discover", mac(2))
    first.logged("pool-exhausted", "1 freed wait for a head node")
    first.kill()
    first.start()
    assert relay.ask("request", mac(2), ip=ip, server=FIRST).kind == "nak"

    assert [each["address"] for each in first.json("heads", "--forget", SECOND)["heads"]] == [FIRST]
    assert relay.lease_from(first, mac(2)).ip == ip


def test_no_node_is_given_another_heads_address(tmp_path, database, cleanup, relay_for):
    text = loopback_site(loopback_rack(100, ranges("127.65.100", 10, 11)))
    first = start_head(tmp_path, cleanup, text, database, FIRST)
    start_head(tmp_path, cleanup, text, database, "127.65.100.10")
    wait_for(lambda: first.json("racks")[0]["free"] == 1, "the other head's address to be kept out")
    assert relay_for(first, 100).lease(mac(1)).ip == "127.65.100.11"


def test_two_heads_with_one_address_are_reported(tmp_path, database, cleanup):
    (tmp_path / "twin").mkdir()
    heads = [start_head(each, cleanup, SITE, database, FIRST) for each in (tmp_path, tmp_path / "twin")]
    heads[0].logged("warning", f"another head node has server.address {FIRST} too")


def test_explain_does_not_blame_the_route_for_an_offer_that_another_head_took(start):
    first, second, relay = start()
    ip = relay.offers(mac(1))[SECOND]
    second.kill()
    relay.send("request", mac(1), ip=ip, server=SECOND)
    first.logged("left-to-peer")
    found = first.json("explain", "cn1")
    assert found["cause"] == "left-to-peer" and SECOND in found["message"]
