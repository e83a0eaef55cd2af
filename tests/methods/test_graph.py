import subprocess
import sys
from functools import cache

import numpy as np
import polars as pl
import pytest
from system import need

import tocsin as api
from tocsin.detection import DetectionSettings, Detector
from tocsin.errors import InputError, ModelError
from tocsin.features import CLASSES, Examples, encode
from tocsin.features.trail import FAR, MARKS, NEAR, TRAIL_PARTS, is_trail, parts_of, trail_words
from tocsin.federation import Site, in_process
from tocsin.flows import read
from tocsin.methods import fit, make_method
from tocsin.methods.graph import Graph
from tocsin.methods.graph.layout import Layout
from tocsin.methods.sites import read_examples
from tocsin.synthetic import traffic, write_zeek

QUICK = {"rounds": 6, "epoch_flows": 128, "width": 16}
OPTIONS = ["--method", "graph", *(f"--set={name}={value}" for name, value in QUICK.items())]


@pytest.fixture(autouse=True)
def torch():
    need(modules=["torch"])
    import torch

    return torch


@cache
def flows_at(site):
    return traffic(600, seed=2, site=site, attack_share=0.4, attacks=["scan", "flood"])


@cache
def sites():
    return [Site(f"site {site}", read_examples(flows_at(site), trail=True)) for site in range(3)]


@cache
def model():
    return fit(in_process(sites(), Graph.steps), Graph(**QUICK))


@pytest.fixture
def pieces(torch):
    """Random weights, and some real sequences and graphs."""
    layout, random = Layout(4, 16, True, True), np.random.default_rng(0)
    weights = {name: torch.tensor(random.normal(0, 0.3, shape)).float() for name, shape in layout.shapes.items()}
    return weights, *parts_of(trail_words(sites()[0].examples.codes, np.arange(0, 600, 25)).view(np.uint8))


def test_the_attention_is_that_of_the_textbook(torch, pieces):
    from tocsin.methods.graph.network import _unpack, embed_graphs

    weights, _, graphs = pieces

    def layer(name, nodes, adjacent):
        heads = []
        for projection, own, other in zip(weights[name], *weights[f"{name}.attention"], strict=True):
            projected = nodes @ projection
            scores = torch.nn.functional.leaky_relu((projected @ own)[:, None] + projected @ other, 0.2)
            heads.append(scores.masked_fill(~adjacent, -torch.inf).softmax(1) @ projected)
        return torch.nn.functional.elu(torch.cat(heads, 1) + weights[f"{name}.bias"])

    parents = np.array([0] * (1 + NEAR) + [1 + node // FAR for node in range(NEAR * FAR)])
    for graph, found in zip(graphs, embed_graphs(weights, graphs), strict=True):
        adjacent = np.eye(len(graph), dtype=bool)
        adjacent[parents, np.arange(len(graph))] = graph[:, MARKS] > 0
        adjacent = torch.tensor(adjacent)
        assert torch.allclose(found, layer("second", layer("first", _unpack(graph), adjacent), adjacent)[0], atol=1e-4)


def test_the_sequence_is_that_of_torchs_own_layers_with_no_padding(torch, pieces):
    from tocsin.methods.graph.network import _unpack, embed_sequences

    weights, sequences, _ = pieces
    lstm = torch.nn.LSTM(4, 16, 2)
    for layer in range(2):
        for theirs, ours in (("weight_ih", "input"), ("weight_hh", "hidden"), ("bias_ih", "bias")):
            getattr(lstm, f"{theirs}_l{layer}").data = weights[f"lstm{layer}.{ours}"]
        getattr(lstm, f"bias_hh_l{layer}").data.zero_()
    assert len({np.count_nonzero(sequence[:, MARKS]) for sequence in sequences}) > 3
    for sequence, found in zip(sequences, embed_sequences(weights, sequences), strict=True):
        steps = torch.nn.functional.pad(_unpack(sequence[sequence[:, MARKS] > 0][::-1]).T, (2, 0))
        filtered = torch.conv1d(steps, weights["filters"].view(4, -1, 3), weights["filters.bias"]).relu()
        assert torch.allclose(found, lstm(filtered.T)[0][-1], atol=1e-5)


def test_no_tensor_is_left_on_the_cpu_when_there_is_another_device(torch, pieces, monkeypatch):
    """The meta device stands in for a GPU. It holds no values, so a copy to the CPU gives zeros."""
    from tocsin.methods.graph import network

    class OnDevice(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.Tensor.cpu:
                return torch.zeros(args[0].shape, requires_grad=args[0].requires_grad)
            if function not in (torch.Tensor.to, torch.Tensor.numpy):
                given = [item for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg])]
                assert all(item.is_meta for item in given if torch.is_tensor(item)), function
            return function(*args, **kwargs or {})

    _, sequences, graphs = pieces
    layout, random = Layout(4, 16, True, True), np.random.default_rng(0)
    parameters, batch = layout.start(random), network.Batch(np.zeros((len(graphs), 4), np.float32), sequences, graphs)
    monkeypatch.setattr(network, "device", lambda: torch.device("meta"))
    with OnDevice():
        logits, backward = network.learn(layout, parameters, batch, 0.3, random)
        assert backward(logits, None).shape == parameters.shape
        assert network.score(layout, parameters, batch).shape == (len(graphs), 1)


@pytest.mark.parametrize("encoder", ["graph", "sequence"])
def test_each_encoder_learns_from_the_trail_alone(encoder):
    def blinded(examples):
        codes = {name: column for name, column in examples.codes.items() if is_trail(name)}
        return Examples(codes | {"blank": np.ones(len(examples), np.uint16)}, examples.classes, examples.weights)

    method = Graph(**QUICK | {"rounds": 12, "graph": False, "sequence": False, encoder: True})
    trained = fit(in_process([Site(site.name, blinded(site.examples)) for site in sites()], Graph.steps), method)
    test = blinded(read_examples(flows_at(3), trail=True))
    assert np.mean((trained.predictor.probability(test.codes, len(test)) > 0.5) == test.attack) > 0.8


def test_a_round_costs_a_site_under_1_1_megabytes_at_full_size():
    federation = in_process(sites(), Graph.steps)
    next(Graph(rounds=4, epoch_flows=8).fit(federation, seed=0, progress=lambda *_: None))
    assert 0.5e6 < federation.cost().upload_bytes_per_site / 4 < 1.1e6


def test_the_port_is_read_only_when_asked_for():
    ported = fit(in_process(sites(), Graph.steps), Graph(**QUICK | {"rounds": 1, "port": True}))
    assert ported.predictor.leans_on().keys() - model().predictor.leans_on().keys() == {"dst_port"}


def test_no_other_method_sees_a_trail():
    method = make_method("boosted", {"trees": 3, "depth": 3, "family_trees": 2})
    plain = [Site(f"site {site}", read_examples(flows_at(site))) for site in range(3)]
    with_trails, without = (fit(in_process(own, method.steps), method) for own in (sites(), plain))
    assert with_trails.to_bytes() == without.to_bytes()
    assert not without.trail


def test_flows_with_no_hosts_or_times_are_refused():
    timeless = read(flows_at(3)).drop("start")
    with pytest.raises(InputError, match="two addresses and its start time"):
        api.train([flows_at(0), timeless], method=Graph(**QUICK))
    with pytest.raises(ModelError, match="hosts and time; missing columns: start"):
        api.score(timeless, model())


def test_a_detector_scores_alike_across_batches_and_a_restart():
    flows = read(flows_at(3))
    whole = Detector(model()).push(flows).scores["probability"]
    detector = Detector(model())
    first = detector.push(flows[:333]).scores["probability"]
    rest = Detector.from_bytes(detector.to_bytes(), model()).push(flows[333:]).scores["probability"]
    assert pl.concat([first, rest]).to_numpy() == pytest.approx(whole.to_numpy(), abs=1e-4)


def test_a_detector_that_changes_to_it_begins_to_keep_trails():
    flows, detector = read(flows_at(3)), Detector()
    assert not any(map(is_trail, encode(detector.push(flows[:300]).flows)))
    detector.use(model())
    assert any(map(is_trail, encode(detector.push(flows[300:]).flows)))


@pytest.mark.parametrize("explainer", ["shap", "lime"])
def test_incidents_are_explained_in_words(explainer):
    incidents = api.detect(flows_at(3), model(), settings=DetectionSettings(explainer=explainer))
    assert set(incidents["family"]) & set(CLASSES)
    for drivers in incidents["drivers"].to_list():
        assert 0 < len(drivers) <= 5
        for driver in drivers:
            assert not is_trail(driver["feature"])
            assert driver["feature"] not in TRAIL_PARTS or driver["text"] == TRAIL_PARTS[driver["feature"]].words


def test_the_commands_train_and_detect_and_noise_must_be_for_sites(tocsin, tmp_path):
    logs = [tmp_path / f"{site}.log" for site in range(3)]
    for site, log in enumerate(logs):
        write_zeek(flows_at(site), log)
    train = ["train", *logs, "-o", tmp_path / "model", *OPTIONS]
    refused = tocsin(*train, "--epsilon", 1)
    assert refused.code == 1
    assert "--unit site" in refused.err
    assert tocsin(*train).code == 0
    detected = tocsin("detect", logs[0], "--model", tmp_path / "model", "--output-format", "eve")
    assert detected.code == 0
    assert "scan" in detected.out


def test_without_torch_the_rest_works_and_the_error_names_the_extra(tmp_path):
    model().save(tmp_path / "model")
    script = f"""
import sys
import tocsin.evaluation.peers, tocsin.detection
from tocsin.methods import Model, find_method, method_names
[find_method(name).steps for name in method_names()]
assert "torch" not in sys.modules
sys.modules["torch"] = None
Model.load({str(tmp_path / "model")!r})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert 'pip install ".[neural]"' in done.stderr
