"""What is read from each kind of file. support/imports/README.md says how the real ones were made."""

import pytest

from booter.tools.importing import files, reading
from booter.tools.importing.files import read_file
from booter.tools.importing.reading import Unreadable
from tests.support.needs import IMPORTS

A, B = "52:54:00:00:01:01", "52:54:00:00:01:0b"
KEA_HEADER = "address,hwaddr,client_id,valid_lifetime,expire,subnet_id,fqdn_fwd,fqdn_rev,hostname,state\n"


@pytest.fixture
def read(tmp_path):
    def read(content, form=None):
        file = tmp_path / "file"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(file, form)[1]

    return read


def found(result):
    assert result.faults == []
    return [(each.mac, each.ip, each.hostname) for each in result.entries]


def isc_lease(ip, mac, state="active", cltt="6 2001/01/06 10:00:00"):
    return f"lease {ip} {{\n  cltt {cltt};\n  binding state {state};\n  hardware ethernet {mac};\n}}\n"


@pytest.mark.parametrize(
    "name, form, last_bytes, odd_name",
    [
        ("dhcpd.leases", "isc", [50, 51, 50, 51, 52, 53, 50], None),
        ("kea-leases4.csv", "kea", [50, 51, 50, 51, 52, 53, 50], 'a,b "c" <i>'),
        ("dnsmasq.leases", "dnsmasq-leases", [85, 86, 87, 88, 89, 90, 92], None),
    ],
)
def test_a_real_lease_file_gives_each_macs_latest_active_lease(name, form, last_bytes, odd_name):
    recognised, result = read_file(IMPORTS / name)
    prefixes = ["192.168.100"] * 2 + ["192.168.222"] * 3 + ["192.168.100", "10.9.0"]
    macs, ips, names = zip(*sorted(found(result)), strict=True)
    assert recognised == form
    assert [mac[-2:] for mac in macs] == ["01", "02", "03", "04", "05", "06", "08"]
    assert list(ips) == [f"{prefix}.{last}" for prefix, last in zip(prefixes, last_bytes, strict=True)]
    assert (*names[:3], names[5]) == ("cn1", None, "moved", odd_name)
    lines = (IMPORTS / name).read_text().splitlines()
    assert all(each.is_lease and each.ip in lines[each.line - 1] for each in result.entries)


@pytest.mark.parametrize(
    "name, form, lines, unfollowed",
    [
        ("dhcpd.conf", "isc", [27, 33, 35, 45], "line 7: 'include"),
        ("dnsmasq.conf", "dnsmasq-hosts", [13, 14, 15, 18], "line 5: 'conf-file"),
    ],
)
def test_a_whole_configuration_gives_its_reservations_and_says_what_it_leaves(name, form, lines, unfollowed):
    recognised, result = read_file(IMPORTS / name)
    assert recognised == form
    assert found(result) == [
        (A, "192.168.100.11", "db1"),
        ("52:54:00:00:01:02", "192.168.100.12", "db2"),
        ("52:54:00:00:01:0a", "192.168.222.13", "db3"),
        ("52:54:00:00:01:06", "10.9.0.16", "printer"),
    ]
    assert [(each.line, each.is_lease) for each in result.entries] == [(line, False) for line in lines]
    for part in (unfollowed, "without an IPv4 address: line", "may go to other nodes: line"):
        assert part in "\n".join(result.warnings)


def test_ipv6_is_left_out_and_counted(read):
    assert read_file(IMPORTS / "dnsmasq.leases")[1].warnings == ["left out IPv6: line 9"]
    kea = "address,duid,valid_lifetime,expire,hostname\n2001:db8::1,00:01,60,99,\n2001:db8::2,00:02,60,99,\n"
    assert read(kea).warnings == ["left out IPv6: 2 at lines 2, 3"]
    assert read('ia-na "\\001}" {\n iaaddr 2001:db8::1 { binding state active; }\n}').warnings == [
        "left out IPv6: line 1"
    ]


def test_the_latest_isc_lease_is_told_by_its_time_and_not_its_place(read):
    newer = isc_lease("10.0.0.5", A, cltt="epoch 1000000000; # Sun Sep 09 01:46:40 2001\n")
    assert found(read(newer + isc_lease("10.0.0.6", A))) == [(A, "10.0.0.5", None)]
    assert found(read(isc_lease("10.0.0.5", A) + isc_lease("10.0.0.5", B))) == [(B, "10.0.0.5", None)]
    assert found(read(isc_lease("10.0.0.5", A) + isc_lease("10.0.0.5", A, "abandoned"))) == []


def test_hosts_that_omapi_wrote_outrank_leases_unless_they_are_deleted(read):
    def host(name, mac, ip):
        facts = f'hardware ethernet {mac}; fixed-address {ip}; supersede host-name = "{name}.example";'
        return f"host {name} {{ dynamic; {facts} }}\n"

    text = host("a", A, "10.0.0.1") + host("b", B, "10.0.0.2") + "host b { dynamic; deleted; }\n"
    assert found(read(text + isc_lease("10.0.0.5", A))) == [(A, "10.0.0.1", "a.example")]


def test_joined_kea_files_are_one_log(read):
    old = f"10.0.0.5,{A},,60,160,1,0,0,a,0\n10.0.0.6,{B},,60,160,1,0,0,b,0\n10.0.0.7,,,60,160,1,0,0,,1\n"
    new = f"10.0.0.6,{B},,60,160,1,0,0,b,2\n10.0.0.8,{A},,9000,9050,1,0,0,a,0\n"
    assert found(read(KEA_HEADER + old + KEA_HEADER + new)) == [(A, "10.0.0.5", "a")]


def test_keas_companion_files_are_named_in_its_order(read, tmp_path):
    assert read(KEA_HEADER).warnings == []
    for suffix in ("1", "2"):
        (tmp_path / f"file.{suffix}").touch()
    own = tmp_path / "file"
    assert f"cat {own}.2 {own}.1 {own} | booter import -" in read(KEA_HEADER).warnings[0]
    (tmp_path / "file.completed").touch()
    assert f"cat {own}.completed {own} |" in read(KEA_HEADER).warnings[0]


def test_a_hostsfile_of_dnsmasq_is_read_on_request(read):
    text = f"a,{A},12h,10.0.0.1\n# gone\n{B},set:x,10.0.0.2\n"
    assert found(read(text, "dnsmasq-hosts")) == [(A, "10.0.0.1", "a"), (B, "10.0.0.2", None)]


@pytest.mark.parametrize(
    "content",
    [
        f"mac,ip,hostname\n{A},10.0.0.1,a\n{B},10.0.0.2,\n",
        f"\ufeffHost Name;IPv4 address;MAC-Address\r\na;10.0.0.1;{A}\r\n\r\n;;\r\n;10.0.0.2;{B}\r\n",
        f"Name\tMAC\tAddress\ra\t{A}\t10.0.0.1\r\t{B}\t10.0.0.2".encode("utf-16"),
        f'mac,ip,host,note\n{A},10.0.0.1,a,"Büro, 2\nlines"\n{B},10.0.0.2\n'.encode("cp1252"),
        ' "5254.0000.0101" , "10.0.0.1/24" , "a" \n52-54-0-0-1-B,\xa010.0.0.2\u200b,\n',
        '="525400000101",10.0.0.1,a,2024-01-02\n\'52540000010B,10.0.0.2,,2024-01-03\n',
        f"r1,a,10.0.0.1,{A}\nr1,,10.0.0.2,{B}\n",
        f"{A}   10.0.0.1  a\n{B}   10.0.0.2\n",
        f"sep=;\nRacks, 2024\n#;Name;Hostname;MAC;IP\n#1;Ann;a;{A};10.0.0.1\nRack 2\n#2;Bo;;{B};10.0.0.2\n",
        f"# mac,ip,name\n{A},10.0.0.1,a\n#{B},10.0.0.9,old\n{B},10.0.0.2,\n{B},2001:db8::2,\n",
        f"BMC MAC,MAC,Admin IP,Gateway,Node\n{B},{A},10.0.0.1,10.0.0.9,a\n{A},{B},10.0.0.2,10.0.0.9,\n",
    ],
)
def test_a_spreadsheet_is_read_as_people_save_it(read, content):
    assert found(read(content)) == [(A, "10.0.0.1", "a"), (B, "10.0.0.2", None)]


GOOD_ROW = f"mac,ip,hostname\n{A},10.0.0.1,a\n"


@pytest.mark.parametrize(
    "text, line, cause",
    [
        (GOOD_ROW + "5.25E+11,10.0.0.2,b", 3, "taken it for a number"),
        ("5,25E+11;10.0.0.2;b", 1, "taken it for a number"),
        (GOOD_ROW + "\n2590123456,10.0.0.2,b", 4, "taken it for a number"),
        (GOOD_ROW + "2024-01-02,10.0.0.2,b", 3, "not a MAC"),
        (GOOD_ROW + f"{B},10.0.0.256,b", 3, "not an IP address"),
        (GOOD_ROW + f"{B},010.000.000.002,b", 3, "leading zero"),
        (GOOD_ROW + ",10.0.0.2,b", 3, "no MAC"),
        (GOOD_ROW + f"{B},,b", 3, "no address"),
        (f'mac,ip,note\n{A},10.0.0.1,"open\n{B},10.0.0.2,\n', 2, "quote is left open"),
        (isc_lease("10.0.0.5", A) + isc_lease("10.0.0.6", B)[:-2], 6, "the file ends"),
        (isc_lease("10.0.0.5", A, cltt="6 2001/13/06 10:00:00"), 1, "the time of this lease"),
        (f"\nhost a {{ hardware ethernet {A}\n fixed-address 10.0.0.1; }}", 2, "is a ; missing"),
        (f"host a {{ hardware ethernet {A};\n fixed-address 10.0.0.1 }}", 2, "lacks its ;"),
        (f"host a {{ hardware ethernet {A}; fixed-address a.example; }}", 1, "write its address"),
        ("group { }\n}", 2, "closes no block"),
        (f"0 {A} 10.0.0.1 a *\n0 {B} 10.0", 2, "not a lease of dnsmasq"),
        (f"port=0\ndhcp-host={A},10.0.0.1,a,b", 2, "one name"),
        (f"dhcp-host={A[:-3]},10.0.0.1", 1, "not a MAC"),
        (KEA_HEADER + f"10.0.0.5,{A},,60", 2, "4 values"),
        (KEA_HEADER + f"10.0.0.5,{A},,60,1.8E+09,1,0,0,a,0", 2, "whole numbers"),
    ],
)
def test_a_faulty_line_is_named_with_its_cause(read, text, line, cause):
    (fault,) = read(text).faults
    assert fault.line == line and cause in fault.message


@pytest.mark.parametrize(
    "content, cause",
    [
        (" \n", "empty"),
        (b"PK\x03\x04\x14\x00\x00\x00", "save a spreadsheet as CSV"),
        ("Dear all,\nhello\n", "no format that booter knows"),
        (f"{A},{B},10.0.0.1\n", "line 1: columns 1 and 2 may each hold the mac"),
        (f"\n{A},10.0.0.1,a,dell\n{B},10.0.0.2,b,hp\n", "line 2: columns 3 and 4 may each hold the hostname"),
        (f"mac,name\n{A},a\n", "no column seems to hold the ip"),
        (f"{KEA_HEADER}10.0.0.5,{A},,0,9,1,0,0,a,0".replace(",", ";"), "as Kea left it"),
    ],
)
def test_a_file_that_leaves_doubt_is_refused(read, content, cause):
    with pytest.raises(Unreadable, match=cause):
        read(content)


def test_limits(read, monkeypatch):
    monkeypatch.setattr(reading, "MAX_ENTRIES", 1)
    with pytest.raises(Unreadable, match="limit of 1 entries"):
        read(GOOD_ROW + f"{B},10.0.0.2,b")
    monkeypatch.setattr(files, "MAX_FILE_BYTES", len(GOOD_ROW) - 1)
    with pytest.raises(Unreadable, match="larger than the limit"):
        read(GOOD_ROW)
