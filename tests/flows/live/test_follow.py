import gzip
import json
import os
import shutil

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tocsin.errors import InputError
from tocsin.flows import Tally
from tocsin.flows.live import Follower, Pipe

FIELDS = ["ts", "uid", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto", "orig_ip_bytes"]
HEADERS = {"zeek": "#separator \\x09\n#fields\t" + "\t".join(FIELDS) + "\n", "csv": ",".join(FIELDS) + "\n", "json": ""}


def lines(numbers, kind="zeek"):
    """Flows that are told apart by their `src_bytes`."""
    rows = ([1.7e9 + n, f"C{n}", "10.0.0.1", 5000, "10.0.0.2", 80, "tcp", n] for n in numbers)
    if kind == "json":
        return "".join(json.dumps(dict(zip(FIELDS, row, strict=True))) + "\n" for row in rows)
    return "".join(("\t" if kind == "zeek" else ",").join(map(str, row)) + "\n" for row in rows)


def append(path, text):
    with path.open("a") as log:
        log.write(text)


def pack(path, packed):
    packed.write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


class Reader:
    """Keeps what a follower gives, and its state as a store would."""

    def __init__(self, path, *, once=False):
        self.path, self.once, self.state, self.seen, self.tally, self.follower = path, once, {}, [], Tally(), None
        self.now = 0.0
        self.restart()

    def restart(self):
        if self.follower:
            self.follower.close()
        self.follower = Follower(self.path, once=self.once, clock=lambda: self.now)
        self.follower.open(dict(self.state))
        self.poll()

    def poll(self):
        polled = self.follower.poll(0, self.tally)
        self.seen += polled.flows["src_bytes"].to_list()
        self.state = {key: value for key, value in (self.state | dict(polled.state)).items() if value is not None}
        return bool(polled.state)

    def drain(self):
        while self.poll():
            pass
        return sorted(self.seen)


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "conn.log"
    path.write_text(HEADERS["zeek"] + lines(range(30)))
    return path


def test_an_unfinished_line_is_waited_for(log):
    reader = Reader(log)
    line = lines([12345])
    append(log, line[:-3])
    assert reader.drain() == [*range(30)]
    append(log, line[-3:])
    assert reader.drain() == [*range(30), 12345]
    assert not reader.tally.skipped


def test_a_log_moved_out_of_sight_is_read_to_its_end(log, tmp_path_factory):
    reader = Reader(log)
    moved = log.rename(tmp_path_factory.mktemp("elsewhere") / "old")
    log.write_text(HEADERS["zeek"] + lines([31]))
    reader.drain()
    append(moved, lines([30]))
    assert reader.drain() == [*range(32)]


def test_logs_that_zeekctl_archived_during_a_stop_are_read_but_older_ones_are_not(tmp_path):
    spool, day = tmp_path / "spool", tmp_path / "logs" / "2026-03-02"
    spool.mkdir()
    day.mkdir(parents=True)
    (tmp_path / "logs" / "current").symlink_to(spool)
    log = tmp_path / "logs" / "current" / "conn.log"
    (day / "conn.08:00:00-09:00:00.log.gz").write_bytes(gzip.compress((HEADERS["zeek"] + lines([999])).encode()))
    log.write_text(HEADERS["zeek"] + lines(range(5)))
    reader = Reader(log)
    for hour, numbers in ((10, range(5, 50)), (11, range(50, 90))):
        append(log, lines(numbers))
        pack(log, day / f"conn.{hour}:00:00-{hour + 1}:00:00.log.gz")
        log.write_text(HEADERS["zeek"])
    append(log, lines([90]))
    reader.restart()
    assert reader.drain() == [*range(91)]


def test_a_gzip_copy_that_is_still_being_written_doubles_nothing(log):
    reader = Reader(log.parent)
    append(log, lines(range(30, 3000)))
    packed = gzip.compress(log.read_bytes())
    log.unlink()
    reader.restart()
    for size in (5, 150, 400, 5000, len(packed)):
        log.with_name("conn.1.log.gz").write_bytes(packed[:size])
        reader.drain()
    assert reader.drain() == [*range(3000)]


def test_other_logs_in_a_folder_are_named_once_and_passed_over(log):
    other = log.with_name("dns.log")
    other.write_text("#separator \\x09\n#fields\tts\tquery\n1\texample.org\n")
    reader = Reader(log.parent)
    reader.drain()
    append(other, "2\texample.org\n")
    assert reader.drain() == [*range(30)]
    assert reader.tally.passed_over == [f"{other}: is a Zeek log, but not a conn log"]
    with pytest.raises(InputError, match="not a conn log"):
        Reader(other)


def test_damaged_and_overlong_lines_are_counted_and_their_neighbours_kept(log):
    reader = Reader(log)
    append(log, "half a\trecord\n" + lines([30]) + "x" * 2_000_000)
    reader.drain()
    reader.restart()
    append(log, "xxx\n" + lines([31]))
    assert reader.drain() == [*range(32)]
    assert reader.tally.skipped == {"wrong number of fields": 1, "line too long": 1}


def test_once_ends_and_names_an_unfinished_line(log):
    append(log, "17000")
    reader = Reader(log, once=True)
    assert reader.follower.poll(0, reader.tally).ended
    assert "not finished" in reader.tally.passed_over[0]


def test_a_missing_path_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        Reader(tmp_path / "con.log")


def test_the_positions_of_deleted_logs_are_forgotten_in_time(log):
    reader = Reader(log.parent)
    log.unlink()
    log.write_text(HEADERS["zeek"] + lines([30]))
    for reader.now in (0, 100, 1e6):
        reader.drain()
    assert sum(key.startswith("log:") for key in reader.state) == 1


STEPS = st.one_of(st.integers(1, 1500), st.sampled_from(["poll", "restart", "move", "gzip", "copytruncate"]))


@given(kind=st.sampled_from(sorted(HEADERS)), folder=st.booleans(), steps=st.lists(STEPS, max_size=25))
def test_any_mix_of_writes_rotations_and_restarts_gives_each_flow_once(tmp_path_factory, kind, folder, steps):
    log = tmp_path_factory.mktemp("logs") / "conn.log"
    log.touch()
    reader = Reader(log.parent if folder else log)
    unwritten, count = HEADERS[kind], 0
    for number, step in enumerate(steps):
        if isinstance(step, int):
            while len(unwritten) < step:
                unwritten, count = unwritten + lines([count], kind), count + 1
            append(log, unwritten[:step])
            unwritten = unwritten[step:]
        elif step in ("poll", "restart"):
            getattr(reader, step)()
        else:
            append(log, unwritten)
            rotated = log.with_name(f"conn.log.{number}")
            (shutil.copy if step == "copytruncate" else shutil.move)(log, rotated)
            if step == "gzip":
                pack(rotated, log.with_name(f"conn.log.{number}.gz"))
            log.write_text("")
            unwritten = HEADERS[kind]
    append(log, unwritten)
    assert reader.drain() == [*range(count)]
    assert not reader.tally.skipped
    reader.follower.close()


@pytest.mark.parametrize("kind", sorted(HEADERS))
def test_a_pipe_gives_every_line_however_it_is_cut(kind):
    reading, writing = os.pipe()
    pipe, tally, batches = Pipe(reading), Tally(), []
    text = (HEADERS[kind] + lines(range(6), kind)).encode()[:-1]
    for start in range(0, len(text), 37):
        os.write(writing, text[start : start + 37])
        batches.append(pipe.poll(0, tally))
    os.close(writing)
    batches.append(pipe.poll(0, tally))
    os.close(reading)
    assert [polled.ended for polled in batches] == [False] * (len(batches) - 1) + [True]
    assert pl.concat(polled.flows["src_bytes"] for polled in batches).to_list() == [*range(6)]
