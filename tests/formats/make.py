"""Keep what this release stores, from synthetic traffic: python tests/formats/make.py tests/formats/vN.zip

Run it once for each new format version, and never again for an old one.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import tocsin
from tocsin.cli import app
from tocsin.deployment.audit import AuditLog
from tocsin.federation import Ledger
from tocsin.methods import make_method
from tocsin.site import Home
from tocsin.synthetic import traffic, write_zeek

SMALL = {
    "boosted": {"trees": 20, "depth": 4, "family_trees": 5},
    "logistic": {"rounds": 5, "bins": 16},
    "forest": {"trees": 3},
    "gower": {"rounds": 8, "landmarks": 24, "hidden": [16]},
    "graph": {"rounds": 6, "epoch_flows": 128, "width": 16},
}
SETTINGS = """version = 1
keep_days = 36500

[detection]
home_networks = ["10.0.0.0/8"]
"""


def run(*arguments):
    app([str(argument) for argument in arguments], standalone_mode=False)


def fill(folder):
    write_zeek(traffic(600, seed=5, attack_share=0.3), log := folder / "conn.log")
    sites = [traffic(700, seed=1, site=site, attack_share=0.4) for site in range(3)]
    expected = {"probability": {}}
    for name, settings in SMALL.items():
        model = tocsin.train(sites, method=make_method(name, settings)).model
        model.save(folder / f"{name}.model")
        expected["probability"][name] = tocsin.score(log, model)["probability"].to_list()

    (home := folder / "home").mkdir()
    (home / "settings.toml").write_text(SETTINGS)
    run("model", "adopt", folder / "boosted.model", "--home", home)
    run("watch", log, "--once", "--home", home)
    with Home(home) as site:
        ids = site.incidents.find()["id"].to_list()
    run("incidents", "set", ids[0], "--verdict", "attack", "--note", "kept", "--home", home)
    run("allow", "add", "--source", "192.0.2.8", "--reason", "a scanner", "--home", home)

    audit = AuditLog(folder, Ed25519PrivateKey.from_private_bytes(bytes(32)))
    audit.append("joined", hub="hub.example.org")
    audit.append("backed up")
    Ledger(folder / "ledger.sqlite").charge("census", 0.25, 1)
    (folder / "expected.json").write_text(json.dumps(expected | {"incidents": ids}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        fill(Path(name))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", name)
