import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tocsin as api
from tocsin.errors import InputError, ModelError
from tocsin.packing import pack, unpack
from tocsin.synthetic import traffic, write_zeek

QUICK = "--set", "trees=15", "--set", "family_trees=5"


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    for site in range(3):
        write_zeek(traffic(4000, seed=1, site=site, attack_share=0.3), folder / f"site-{site}.log")
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def model(logs):
    return api.train(logs).model


def test_the_command_reports_what_it_cost_and_repeats_itself(tocsin, logs, tmp_path):
    runs = [tocsin("train", *logs, "-o", tmp_path / name, "--json", *QUICK) for name in "ab"]
    report = json.loads(runs[0].out)
    assert (report["method"], report["engine"], report["epsilon"], report["secure_sum"]) == (
        "boosted",
        "local",
        None,
        True,
    )
    assert report["sums"] == 1 + 4 + 15 + 9 + 1
    assert report["upload_bytes_per_site"] > 0 < report["family_model"]["upload_bytes_per_site"]
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_noise_is_reported_and_never_comes_from_the_seed(tocsin, logs, tmp_path):
    runs = [tocsin("train", *logs, "-o", tmp_path / name, "--epsilon", 3, "--json", *QUICK) for name in "ab"]
    assert 2.5 < json.loads(runs[0].out)["epsilon_spent"] <= json.loads(runs[0].out)["epsilon"] == 3
    assert (tmp_path / "a").read_bytes() != (tmp_path / "b").read_bytes()


def test_sites_with_one_class_few_rows_or_other_columns_take_part(logs):
    flows = api.read_flows(logs[0])
    other = pl.DataFrame({"entropy": [1.0, 7.9] * 50, "label": ["benign", "attack"] * 50})
    model = api.train([flows.filter(label="benign"), flows.filter(label="attack"), flows.head(1), other]).model
    assert (api.score(other.drop("label"), model)["probability"] > 0.5).to_list() == [False, True] * 50


def test_no_identity_reaches_the_model(model):
    assert not {"src_addr", "dst_addr", "src_port", "start", "uid"} & {
        name.split(":")[0] for name in model.predictor.reads
    }
    assert not any(text in model.to_bytes() for text in (b"10.0.", b"198.18.", b"ShAD", b"site-0"))


def test_a_model_trained_on_zeek_scores_netflows_fields_alike(model):
    zeek = api.read_flows(traffic(3000, seed=2, attack_share=0.3))
    lacking = pl.col("src_payload", "dst_payload", "service")
    netflow = zeek.drop("history", "missed_bytes").with_columns(pl.when(False).then(lacking))
    netflow = netflow.with_columns(pl.col("duration").fill_null(0))
    assert api.score(netflow, model)["probability"].equals(api.score(zeek, model)["probability"])


def test_flows_of_another_kind_are_refused_with_the_columns_named(model):
    with pytest.raises(ModelError, match=r"missing columns: .*src_bytes"):
        api.score(pl.DataFrame({"duration": [1.0], "colour": ["red"]}), model)


def test_each_single_flow_can_be_scored(model, logs):
    for flow in api.read_flows(logs[0]).unique(["protocol", "state"]).iter_slices(1):
        assert len(api.score(flow, model)) == 1


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "site.csv"),
        (b"", [], "site.csv"),
        (bytes(range(256)) * 9, [], "site.csv"),
        (b"a,b\n1,2\n3,4\n", [], "no labelled flows"),
        (b"a,label\n1,benign\n3,benign\n", [], "every labelled flow is benign"),
        (b"a,label\n1,attack\n3,attack\n", [], "every labelled flow is an attack"),
        (b"id,label\n1,attack\n3,benign\n", [], "no column to learn from"),
        (b"a,label\n1,attack\n3,benign\n", ["--method", "magic"], "no method 'magic'"),
        (b"a,label\n1,attack\n3,benign\n", ["--set", "tres=3", "--set", "depth=0"], "tres: there is no such setting"),
        (b"a,label\n1,attack\n3,benign\n", ["--epsilon", "0"], "epsilon: Input should be greater than 0"),
        (b"a,label\n1,attack\n3,benign\n", ["--epsilon", "0.1"], "show through the noise"),
        (b"a,label\n1,attack\n3,benign\n", ["--unit", "site"], "needs an epsilon"),
        (b"a,label\n1,attack\n3,benign\n", ["--robust", "median"], "needs 9 sites"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_the_old_model(tocsin, tmp_path, content, options, message):
    if content is not None:
        (tmp_path / "site.csv").write_bytes(content)
    (tmp_path / "out").mkdir()
    (model := tmp_path / "out" / "model").write_text("old")
    result = tocsin("train", tmp_path / "site.csv", "-o", model, *options)
    assert (result.code, result.out) == (1, "")
    assert message in result.err
    assert [(path, path.read_text()) for path in model.parent.iterdir()] == [(model, "old")]


def test_an_input_is_never_overwritten(tocsin, logs):
    assert "is also an input" in tocsin("train", *logs, "-o", logs[0]).err


@given(st.data())
def test_a_damaged_model_is_refused_or_unchanged(model, data):
    whole = model.to_bytes()
    place = data.draw(st.integers(0, len(whole) - 1))
    flipped = whole[:place] + bytes([whole[place] ^ data.draw(st.integers(1, 255))]) + whole[place + 1 :]
    with pytest.raises(ModelError):
        api.Model.from_bytes(whole[:place])
    try:
        assert api.Model.from_bytes(flipped).to_bytes() == whole
    except ModelError as error:
        message = str(error)
        assert "damaged" in message or "upgrade" in message


def test_a_newer_model_asks_for_an_upgrade(tocsin, model, logs, tmp_path):
    (tmp_path / "model").write_bytes(pack({**unpack(model.to_bytes()), "version": 2}))
    result = tocsin("score", logs[0], "--model", tmp_path / "model", "-o", tmp_path / "scores.csv")
    assert result.code == 1
    assert "format version 2" in result.err
    assert not (tmp_path / "scores.csv").exists()


@pytest.mark.parametrize("run", [api.train, api.evaluate])
def test_an_empty_data_frame_is_refused_by_name(logs, run):
    with pytest.raises(InputError, match=r"^site 2: no flows"):
        run([logs[0], pl.DataFrame()])


def test_a_model_that_holds_flows_says_so(tocsin, logs, tmp_path):
    light = "--method", "gower", "--set", "rounds=1", "--set", "local_epochs=1", "--set", "landmarks=16"
    assert "Do not share" in tocsin("train", *logs, "-o", tmp_path / "model", *light, "--set", "preset=paper").err
    assert "Do not share" not in tocsin("train", *logs, "-o", tmp_path / "model", *light).err
