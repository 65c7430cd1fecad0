"""ExecuTorch's quantize stage: calibration, the loss, and the layers that cause it."""

import json

import pytest

LOWERED = '"export", "to_edge_transform_and_lower", "to_executorch", "serialize"'
# One channel of `spiky` is huge and unused, so that its scale leaves no room for the others.
NET = """
self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
self.spiky, self.after, self.head = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1), nn.Linear(64, 5)
self.stem[1].running_var.fill_(0.1)
self.spiky.weight.data[0] *= 1000
self.after.weight.data[:, 0] = 0
"""
FORWARD = "self.head(self.after(self.spiky(self.stem(x)).tanh()).flatten(1))"
IMAGES = "[torch.randn(4, 3, 6, 6)]"
DATA = """
def get_calibration():
    return ([{} * torch.randn(4, 8)] for _ in range(4))

def get_evaluation():
    return ([10 * torch.randn(4, 8)] for _ in range(2))
"""


def int8(name="int8", options="", more="limits = { min_sqnr = 20 }"):
    stages = f'[{{ name = "quantize", calibration = 4{options} }}, {LOWERED}]'
    return f'[backends.{name}]\ncompiler = "executorch"\nstages = {stages}\n{more}\n'


@pytest.mark.exhaustive
def test_the_layer_at_fault_is_named_and_the_option_mends_it(warm):
    warm.case("net", FORWARD, IMAGES, NET)
    warm.pipeline(backends=int8())
    result = warm.run(verify=True)["s/net@int8"]
    assert not [note for note in result["notes"] if "layer by layer" in note or "no layers" in note]
    assert (result["kind"], result["keep_in_float"]) == ("check", ["spiky"])
    assert result["reduction"]["verified"]
    layers = {x["module"]: x for x in result["layers"]}
    assert list(layers) == ["stem.0", "stem.2", "spiky", "after", "head", "(model)"]
    assert layers["stem.0"]["quantization"] > 25 > 15 > layers["after"]["quantization"]
    assert all((x["runtime"] or 150) > 25 for x in layers.values())

    kept = int8(options=f", keep_in_float = {json.dumps(result['keep_in_float'])}")
    warm.pipeline(backends=kept + int8("typo", ', keep_in_float = "spikey"'))
    run = warm.run("--jobs", 1, "--no-reduce")
    assert run.column("outcome") == {"s/net@int8": "passed", "s/net@typo": "error"}
    assert 'Did you mean "spiky"?' in run["s/net@typo"]["message"]


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("scale", "is_accurate"), [(10, True), (0.1, False)])
def test_it_calibrates_on_the_cases_data_and_always_reports_its_loss(warm, scale, is_accurate):
    linear = "self.net = nn.Linear(8, 8)"
    warm.case("net", "self.net(x)", "[torch.randn(4, 8)]", linear, DATA.format(scale))
    warm.pipeline(backends=int8(more=""))
    result = warm.run("--no-reduce")["s/net@int8"]
    assert result["outcome"] == "passed"
    assert (result["measures"]["sqnr"]["value"] > 15) == is_accurate


@pytest.mark.exhaustive
def test_bad_calibration_data_is_the_cases_fault(warm):
    for name, data in (("empty", "[]"), ("wide", "[[torch.ones(9, 3)]]")):
        warm.case(name, more=f"get_calibration = lambda: {data}")
    warm.pipeline(backends=int8())
    run = warm.run("--jobs", 1, "--no-reduce")
    assert set(run.column("kind").values()) == {"parse"}
    assert "get_calibration() gives no inputs" in run["s/empty@int8"]["message"]
    assert "item 0 of get_calibration() is (float32[9, 3])" in run["s/wide@int8"]["message"]
