"""Real bugs of ExecuTorch and TVM: a rule to switch off, or the code to look at."""

import pytest

pytest.importorskip("executorch")
pytest.importorskip("tvm")


@pytest.mark.exhaustive
def test_a_bug_in_xnnpack_names_its_rule_and_one_in_a_kernel_the_kernel(warm):
    pool = "nn.functional.avg_pool2d(x, 2, 2, 1, False, False, 4)"
    warm.case("pool", pool, "[torch.ones(1, 1, 2, 2)]")
    warm.case("remainder", "x % 2", "[torch.tensor([-1])]")
    warm.pipeline(backends='[backends.b]\ncompiler = "executorch"')
    run = warm.run()
    assert run.column("culprit") == {"s/pool@b": ["AvgPoolingConfig"], "s/remainder@b": None}
    assert "handed to XNNPACK" in run["s/pool@b"]["blame"]["diff"]
    (kernel,) = run["s/remainder@b"]["blame"]["parts"]
    assert kernel["name"] == "the kernel of aten::remainder" and "yaml:" in kernel["where"]


@pytest.mark.exhaustive
def test_a_bug_in_tvms_importer_is_blamed_on_its_converter(warm):
    warm.case("selu", "nn.functional.selu(x)")
    warm.pipeline(backends='[backends.b]\ncompiler = "tvm"')
    result = warm.run()["s/selu@b"]
    assert (result["stage"], result["culprit"]) == ("import", None)
    (converter,) = result["blame"]["parts"]
    assert converter["where"].startswith("tvm/relax/frontend/torch/")
    assert "R.exp" in result["blame"]["imported"]
