"""A reduced program holds its values on the CPU, and puts each where it was."""

import torch

from orchestrator.worker.formats.pytorch.source import Source
from orchestrator.worker.programs.cuts import Cutter
from orchestrator.worker.programs.evaluate import flow_of
from orchestrator.worker.programs.program import Leaf, Op, Program, Ref

LEAVES = [
    Leaf("small", "input", (torch.rand(4, 4)[1:, ::2],), requires_grad=True, device="meta"),
    Leaf("large", "input", (torch.rand(50, 3, 4)[..., 1::2],), device="meta"),
    Leaf("weight", "parameter", (torch.ones(2),), device="meta"),
    Leaf("scalar", "input", (torch.tensor(2.0),)),
]
OPS = (
    Op("first", "aten.addcmul.default", (Ref("large"), Ref("small"), Ref("weight")), device="meta"),
    Op("second", "aten.mul.Tensor", (Ref("first"), Ref("scalar")), device="meta"),
)
PROGRAM = Program({leaf.name: leaf for leaf in LEAVES}, OPS, (Ref("second"),))


def test_its_text_makes_each_tensor_on_its_device_with_its_strides(tmp_path):
    source, names = Source(PROGRAM), {"__file__": str(tmp_path / "repro.py")}
    source.save_data(tmp_path)
    exec("\n".join([*source.imports, source.definitions]), names)
    inputs = names["get_inputs"]()
    assert [(x.device.type, x.stride(), x.storage_offset()) for x in inputs] == [
        ("meta", (4, 2), 4),
        ("meta", (12, 4, 2), 1),
        ("cpu", (), 0),
    ]
    assert inputs[0].requires_grad and inputs[0].is_leaf
    assert names["Model"]()(*inputs).is_meta


def test_it_is_evaluated_there_and_a_cut_value_stays_there():
    flow = flow_of(PROGRAM)
    assert flow[0]["second"].is_meta
    cut = Cutter(PROGRAM, flow).keep(["second"])
    assert [leaf.device for leaf in cut.leaves.values()] == ["meta", "cpu"]
