"""Seeded searches through the DHCP, option 82 and TFTP codecs. `make fuzz` searches for longer."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from booter.dhcp.wire import Message, decode, encode
from booter.relay82.suboptions import id_text, parse_relay_info
from tests.support.fuzz.seeds import seeds
from tests.support.fuzz.targets import TARGETS
from tests.support.packets import option82

SEEDS = {name: seeds(name) for name in TARGETS}
EDITS = st.lists(st.tuples(st.integers(0, 400), st.integers(0, 3), st.binary(max_size=3)), max_size=4)


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=500)
@given(pick=st.integers(0, 100), edits=EDITS)
def test_a_good_input_with_edits_is_malformed_or_read_sanely(target, pick, edits):
    data = bytearray(SEEDS[target][pick % len(SEEDS[target])])
    for from_end, length, replacement in edits:
        at = -from_end % (len(data) + 1)
        data[at : at + length] = replacement
    TARGETS[target](bytes(data))


@given(
    st.dictionaries(st.integers(1, 254).filter(lambda code: code != 52), st.binary(max_size=600), max_size=5)
)
def test_options_survive_the_wire(options):
    message = Message(op=1, xid=1, chaddr=b"abcdef", options=options)
    assert decode(encode(message)) == message


@given(st.dictionaries(st.sampled_from([1, 2, 9, 10, 11, 19, 150, 151, 152]), st.binary(max_size=10)))
def test_sub_options_in_any_order_and_of_any_length(values):
    raw = b"".join(bytes([code, len(value)]) + value for code, value in values.items())
    info = parse_relay_info(raw)
    assert (info.circuit_id, info.remote_id) == (values.get(1), values.get(2))
    TARGETS["option82"](raw)


@given(st.from_regex(r"[!-~]{1,60}", fullmatch=True), st.integers(0, 3), st.integers(0, 3))
def test_text_survives_a_wrapper_and_nuls_inside_or_after_it(text, inside, after):
    padded = text.encode() + bytes(inside)
    assert id_text(padded) == id_text(option82(padded) + bytes(after)) == text


@given(
    st.lists(
        st.sampled_from([b"octet", b"blksize", b"tsize", b"timeout", b"0", b"9" * 30]) | st.binary(max_size=5)
    )
)
def test_any_tftp_options_get_sane_terms(fields):
    TARGETS["tftp"](b"\0\1f\0octet\0" + b"\0".join(fields))
