"""The manual's examples work as written, on small synthetic files with the names that it uses."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import polars as pl
import pytest
import typer.main
from flows import exports, packets

from tocsin import read_flows, train
from tocsin.cli import app
from tocsin.flows import write
from tocsin.site import Home
from tocsin.synthetic import traffic, write_zeek

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text() for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
#: Services, and work that takes minutes. The tests of each run it; here it is only parsed.
NOT_RUN = re.compile(r"tocsin (hub|site|demo|console( --home \S+)?$)|--study|experiment\.toml")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.S | re.M)


def words(line):
    return shlex.split(line.partition(" > ")[0].replace("/opt/zeek/", ""), comments=True)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for site, name in enumerate(("north", "south", "east", "last-week", "logs/current")):
        (folder / name).mkdir(parents=True)
        write_zeek(traffic(600, seed=0, site=site, attack_share=0.3), folder / name / "conn.log")
    for name in ("north", "south", "east"):
        shutil.copy(folder / name / "conn.log", folder / f"{name}.log")
    flows = read_flows(shutil.copy(folder / "north.log", folder / "conn.log"))
    for name in ("flows.csv", "KDDTrain+.txt", "KDDTest+.txt"):
        write(flows, folder / "flows.csv")
        (folder / name).write_bytes((folder / "flows.csv").read_bytes())
    verdicts = pl.col("label").replace({"benign": "ok", "attack": "bad"})
    flows.select("duration", verdict=verdicts).write_csv(folder / "mine.csv")
    train([flows]).model.save(folder / "model.tocsin")
    (folder / "known.csv").write_text(blocks("inputs.md", "csv")[0])
    ends = '"src_ip":"10.0.0.1","src_port":4000,"dest_ip":"10.0.0.2","dest_port":53,"proto":"UDP"'
    counts = '"pkts_toserver":1,"pkts_toclient":0,"bytes_toserver":80,"bytes_toclient":0'
    (folder / "eve.json").write_text(f'{{"event_type":"flow","flow_id":1,{ends},"flow":{{{counts}}}}}\n')
    export = exports.whole(10, exports.BASIC, exports.basic())
    (folder / "exports.ipfix").write_bytes(export)
    for name, payload in (("traffic.pcap", b"hello"), ("exports.pcap", export)):
        (folder / name).write_bytes(packets.pcap(packets.timed([packets.udp(payload=payload)])))
    (folder / "tocsin-demo").mkdir()
    with Home(folder / "tocsin-demo/home"):
        return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh") or blocks(page, "python")])
def test_the_examples_run(page, files, tocsin, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "here"))
    monkeypatch.setenv("TOCSIN_HOME", str(tmp_path / "home"))
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("python -c"):
            exec(words(line)[2], {})
        elif line.startswith("tocsin") and not NOT_RUN.search(line):
            ran = tocsin(*words(line)[1:])
            assert ran.code == 0, f"{line}\n{ran.err}"
    names = {"tocsin": sys.modules["tocsin"], "frame": read_flows("conn.log"), "sites": ["north.log", "south.log"]}
    for block in blocks(page, "python"):
        exec(block, names)


def commands(command, path=("tocsin",)):
    yield " ".join(path), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*path, name))


def test_the_manual_shows_every_command_and_only_options_that_exist():
    known, shown = dict(commands(typer.main.get_command(app))), set()
    for text in PAGES.values():
        for line in re.findall(r"(?:^|`|^\$ )(tocsin [^`\n]+)", text, re.M):
            name = max((name for name in known if f"{line} ".startswith(f"{name} ")), key=len)
            options = {option for own in known[name].params for option in own.opts + own.secondary_opts}
            assert name != "tocsin" or line.startswith("tocsin --"), line
            assert {word for word in line.partition(" #")[0].split() if re.match("--?[a-z]", word)} <= options, line
            shown.add(name)
    assert [name for name, command in known.items() if not hasattr(command, "commands") and name not in shown] == []


def test_every_link_leads_somewhere():
    broken = []
    for page, text in PAGES.items():
        folder = ROOT if page == "README.md" else ROOT / "docs"
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            headings = re.findall(r"^#+ (.*)", PAGES.get(Path(target).name or page, ""), re.M)
            anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
            if not (folder / target).exists() or (anchor and anchor not in anchors):
                broken.append(f"{page}: {target}#{anchor}")
    assert broken == []
