"""Good inputs for each target, from which a search starts."""

from tests.support.needs import REPOSITORY
from tests.support.packets import IPXE, mac, option82, packet, payloads

OPTION_82 = [
    option82(b"\1\3100", b"\0\6\2\xc0\xff\xee\0\x64"),
    option82("r100-swp5", "02c0.ffee.0064", "192.168.100.0", b"\x0b\4\xc0\xa8\x64\1\x0a\1\x80\x13\0"),
    option82("10GE1/0/7:30.0 leaf-a/0/0/0/0/0", extra=b"\x97\5\0blue\x98\0\x96\4\xc0\xa8\x64\0"),
]


def _captured(port):
    return [
        data for file in sorted(REPOSITORY.glob("tests/captures/*.pcap")) for data in payloads(file, port)
    ]


def seeds(target):
    if target == "option82":
        return OPTION_82
    if target == "tftp":
        return [*_captured(69), b"\0\1\\boot\\x\xff\0NETASCII\0timeout\x003\0"]
    options = [*IPXE, (118, b"\xc0\xa8\x64\0"), (12, b"n1\0"), (52, b"\3")]
    built = [
        packet("discover", mac(1), giaddr="10.255.0.7", info=each, options=options) for each in OPTION_82
    ]
    return _captured(67) + built
