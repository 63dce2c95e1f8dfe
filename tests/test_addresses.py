import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gfs_proto.addresses import host_of, parse_address, parse_masters, parse_url, split_masters
from gfs_proto.errors import SetupError


@pytest.mark.parametrize(
    "text, address, host",
    [
        (" Node-1.Example:0080\r\n", "node-1.example:80", "node-1.example"),
        ("10.0.0.1", "10.0.0.1:9", "10.0.0.1"),
        ("[0:0::1]", "[::1]:9", "::1"),
        ("[FE80::1%eth0]:0", "[fe80::1%eth0]:0", "fe80::1%eth0"),
    ],
)
def test_an_address_has_one_spelling(text, address, host):
    assert parse_address(text, 9) == address
    assert host_of(address) == host


@pytest.mark.parametrize(
    "text",
    ["", ":1", "a:", "a:65536", "a:-1", "a:\u0661", "::1", "[::1", "[a]:1", "a b", "1.2.3", "http://a"],
)
def test_a_bad_address_is_refused(text):
    with pytest.raises(SetupError, match="HOST:PORT"):
        parse_address(text, 9)


def test_masters_and_paths():
    assert parse_masters("b, a:1,B:7100,") == ["b:7100", "a:1"]
    assert split_masters("a") == (["a:7100"], b"/")
    assert split_masters("[::1]:1,a:/x:/y") == (["[::1]:1", "a:7100"], b"/x:/y")
    assert parse_url("GFS://a:1") == (["a:1"], b"/")
    assert parse_url("gfs://a,b/%20?#\udcff ") == (["a:7100", "b:7100"], b"/%20?#\xff ")


@pytest.mark.parametrize(
    "parse, text",
    [(parse_masters, ","), (parse_masters, "a:0"), (split_masters, "a:1/x"), (parse_url, "gfs:///x")],
)
def test_bad_masters_are_refused(parse, text):
    with pytest.raises(SetupError):
        parse(text)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"a1:[],/.% \n\0\u212a\ud800", "::1", "[::1]", "gfs://"])).map("".join))
def test_any_text_gives_one_line_or_addresses_that_parse_to_themselves(text):
    try:
        masters, path = split_masters(text)
    except SetupError as error:
        assert "\n" not in str(error)
    else:
        assert parse_masters(",".join(masters)) == masters and path.startswith(b"/")
