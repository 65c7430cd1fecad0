"""examples/resnet_int8 and examples/decoder, as they are shipped."""

import pytest
from backends.shipped import adopt


@pytest.mark.exhaustive
def test_int8_resnet_is_green_and_ternary_weights_are_red(warm):
    adopt(warm, "examples/resnet_int8")
    run = warm.run("--suite", "vision", "--suite", "mistake", "--no-reduce")
    sound, broken = run["vision/resnet18@int8"], run["mistake/resnet18@ternary"]
    assert (sound["outcome"], broken["outcome"], broken["kind"]) == ("passed", "failed", "check")
    assert sound["measures"]["agreement"]["samples"] == 16
    layers = {x["module"]: x["quantization"] for x in broken["layers"]}
    assert layers["classifier.1"] < 15


@pytest.mark.exhaustive
def test_a_llama_prefills_and_decodes_on_every_backend(warm):
    adopt(warm, "examples/decoder")
    run = warm.run("--no-reduce")
    assert run.status == 0 and list(run.column("outcome").values()) == ["passed"] * 4
