import stat
from ipaddress import ip_address, ip_network

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from yacryptopan import CryptoPAn

from tocsin.anonymization import Anonymizer, Key, load_policy
from tocsin.anonymization.ciphers import permute
from tocsin.errors import TocsinError

KEY = Key(bytes(range(32)))
keys = st.binary(min_size=32, max_size=32).map(Key)
addresses = st.ip_addresses().filter(lambda address: not getattr(address, "ipv4_mapped", None))


def hide(technique, values, key=KEY):
    frame = pl.DataFrame({"src_addr": pl.Series([value and str(value) for value in values], dtype=pl.String)})
    return Anonymizer(load_policy({"addresses": technique}), key)(frame)["src_addr"].to_list()


def shared_bits(first, second):
    first, second = ip_address(first), ip_address(second)
    return first.max_prefixlen - (int(first) ^ int(second)).bit_length()


def test_crypto_pan_gives_its_authors_sample():
    secret = [21, 34, 23, 141, 51, 164, 207, 128, 19, 10, 91, 22, 73, 144, 125, 16]
    secret += [216, 152, 143, 131, 121, 121, 101, 39, 98, 87, 76, 45, 42, 132, 34, 2]
    hidden = hide("prefix-preserving", ["128.11.68.132", "129.118.74.4"], Key(bytes(secret)))
    assert hidden == ["135.242.180.132", "134.136.186.123"]


@given(keys, st.lists(addresses, min_size=1, max_size=4))
def test_crypto_pan_agrees_with_an_independent_implementation(key, given):
    other = CryptoPAn(key.secret)
    assert hide("prefix-preserving", given, key) == [str(ip_address(other.anonymize(str(own)))) for own in given]


@given(keys, addresses, st.data())
def test_crypto_pan_keeps_the_length_of_a_shared_prefix(key, first, data):
    bits = data.draw(st.integers(1, first.max_prefixlen))
    second = type(first)(int(first) ^ data.draw(st.integers(1 << bits - 1, (1 << bits) - 1)))
    if not getattr(second, "ipv4_mapped", None):
        assert shared_bits(*hide("prefix-preserving", [first, second], key)) == first.max_prefixlen - bits


def test_crypto_pan_does_not_depend_on_the_batch():
    many = [str(own) for own in ip_network("10.1.0.0/20")]
    assert hide("prefix-preserving", many)[-3:] == hide("prefix-preserving", many[-3:])


@pytest.mark.parametrize("technique", ["pseudonym", "permute"])
@pytest.mark.parametrize("network", ["192.168.0.0/22", "2001:db8::/118"])
def test_other_pseudonyms_are_distinct_and_keep_no_prefix(technique, network):
    given = [str(own) for own in ip_network(network)]
    hidden = hide(technique, given)
    assert len(set(hidden) - set(given)) == len(given)
    assert hidden == [str(ip_address(own)) for own in hidden]
    fixed = 64 if technique == "pseudonym" else 0
    assert np.mean([shared_bits(*pair) for pair in zip(hidden[::2], hidden[1::2], strict=True)]) < fixed + 1.5
    assert not set(hidden) & set(hide(technique, given, Key(bytes(32))))


@given(keys, st.ip_addresses(v=4))
def test_the_key_turns_a_pseudonym_back(key, address):
    anonymizer = Anonymizer(load_policy("default"), key)
    pseudonym = anonymizer.translate(str(address))
    assert ip_address(pseudonym) in ip_network("100::/64")
    assert anonymizer.translate(pseudonym) == str(address)


def test_every_port_has_its_own_image():
    ports = np.arange(1 << 16, dtype=np.uint64)
    images = permute(bytes(32), ports, 16)
    assert np.array_equal(np.sort(images), ports)
    assert np.array_equal(permute(bytes(32), images, 16, backwards=True), ports)


def test_truncation_and_cells_that_are_no_address():
    given = ["192.0.2.77", "2001:db8:1:2::9", None, "db.example.org", "::ffff:192.0.2.9"]
    assert hide("truncate", given) == ["192.0.2.0", "2001:db8:1::", None, None, "192.0.2.0"]
    assert hide({"technique": "reverse-truncate", "ipv4": 16}, given[:2]) == ["0.0.2.77", "::2:0:0:0:9"]


def test_mac_addresses():
    frame = pl.DataFrame({"orig_l2_addr": ["00:1B:63:84:45:E6", "001b.6384.45e6", "00-1b-63-00-00-01", "none"]})

    def macs(technique):
        return Anonymizer(load_policy({"mac": technique}), KEY)(frame).get_column("orig_l2_addr", default=None)

    assert macs("black-marker") is None
    assert macs("truncate").to_list() == ["00:1b:63:00:00:00"] * 3 + [None]
    first, same, other, _ = macs("permute")
    assert first == same != other
    assert not first.startswith("00:1b:63")


def test_hidden_addresses_keep_their_scope():
    frame = pl.DataFrame(
        {
            "src_addr": ["198.51.100.7", "10.0.0.1", "224.0.0.251", "fe80::1", "203.0.113.9", None],
            "local_orig": ["F", "F", "T", "F", "T", None],
        }
    )
    hidden = Anonymizer(load_policy("default"), KEY, [ip_network("198.51.100.0/24")])(frame)
    assert hidden["src_scope"].to_list() == ["home", "away", "group", "home", "home", None]


def test_a_key_is_made_once_and_kept_private(tmp_path):
    path = tmp_path / "new" / "key"
    key = Key.at(path)
    assert key == Key.at(path) != Key.at(tmp_path / "other")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(path.parent.iterdir()) == [path]
    assert repr(key) == "Key()"


@pytest.mark.parametrize("content", [b"", b"password", b"ab" * 31])
def test_a_damaged_key_is_refused_and_left_alone(tmp_path, content):
    (path := tmp_path / "key").write_bytes(content)
    with pytest.raises(TocsinError, match="is not a key"):
        Key.at(path)
    assert path.read_bytes() == content
