import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from tocsin.deployment.audit import AuditLog

KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))


def written(folder, count=5, key=KEY):
    log = AuditLog(folder, key)
    for number in range(count):
        log.append("sent", bytes=number, text="é\n" * 2000 * (number == 3))
    return log


def rewrite(log, change):
    log.path.write_bytes(b"".join(change(log.path.read_bytes().splitlines(keepends=True))))


def test_a_log_reads_back_and_verifies(tmp_path):
    log = written(tmp_path)
    assert [entry["bytes"] for entry in log.entries()] == [0, 1, 2, 3, 4]
    assert (log.verify().entries, log.verify().problem) == (5, None)


@pytest.fixture(scope="module")
def short_log(tmp_path_factory):
    log = written(tmp_path_factory.mktemp("audit"), 3)
    return log, log.path.read_bytes()


@given(st.data(), st.integers(1, 255), st.booleans())
def test_any_changed_byte_is_found(short_log, data, flip, thorough):
    log, original = short_log
    changed = bytearray(original)
    changed[data.draw(st.integers(0, len(original) - 1))] ^= flip
    log.path.write_bytes(changed)
    assert log.verify(thorough=thorough).problem


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda lines: lines[:2] + lines[3:], "entry 3 is missing"),
        (lambda lines: lines[1:], "entry 1 is missing"),
        (lambda lines: [lines[0], lines[2], lines[1], *lines[3:]], "entry 2 is missing or out of place"),
        (lambda lines: lines[:4], "it ends at entry 4, but 5 were written"),
        (lambda lines: [], "it ends at entry 0"),
        (lambda lines: [lines[0].replace(b'"bytes":0', b'"bytes":9'), *lines[1:]], "entry 1 was changed"),
    ],
)
def test_tampering_is_named_and_later_entries_do_not_cover_it(tmp_path, change, problem):
    log = written(tmp_path)
    rewrite(log, change)
    assert problem in log.verify().problem
    log.append("sent")
    assert log.verify().problem


def test_cutting_the_log_and_its_head_together_is_found(tmp_path):
    log = written(tmp_path)
    rewrite(log, lambda lines: lines[:2])
    (tmp_path / "audit.head").unlink()
    assert "audit.head is missing" in log.verify().problem
    log.append("sent")
    assert "after the head was lost" in log.verify().problem


def test_a_log_that_another_key_wrote_or_added_to_is_refused(tmp_path):
    other = Ed25519PrivateKey.generate()
    written(tmp_path)
    head = (tmp_path / "audit.head").read_bytes()
    assert "not signed by this key" in AuditLog(tmp_path, other).verify().problem
    forger = AuditLog(tmp_path, KEY)
    forger.hand_over(other)
    forger.append("sent")
    assert AuditLog(tmp_path, other).verify().problem is None
    (tmp_path / "audit.head").write_bytes(head)
    assert "entry 6" in AuditLog(tmp_path, KEY).verify(thorough=False).problem


def test_a_crash_while_writing_breaks_nothing(tmp_path):
    log = written(tmp_path)
    head = (tmp_path / "audit.head").read_bytes()
    log.append("sent")
    (tmp_path / "audit.head").write_bytes(head)
    rewrite(log, lambda lines: [*lines, lines[-1][:50]])
    assert (log.verify().entries, log.verify().problem) == (6, None)
    log.append("sent")
    assert (log.verify().entries, log.verify().problem) == (7, None)


def test_writers_take_turns(tmp_path):
    with ThreadPoolExecutor(4) as writers:
        log, *_ = writers.map(lambda _: written(tmp_path, 10), range(4))
    assert log.verify().problem is None
    assert [json.loads(line)["number"] for line in log.path.read_text().splitlines()] == list(range(1, 41))
