"""Inputs reach a device as the case made them. The meta device stands in for a GPU."""

from collections import UserDict
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch

from orchestrator.worker.portable.case import Case
from orchestrator.worker.recording.on_copies import Kept


def moved(*inputs, **definitions):
    definitions = SimpleNamespace(get_inputs=lambda: inputs, **definitions)
    return Case(definitions, "case", device="meta").calls()[0].args


def layout(x):
    return x.shape, x.stride(), x.storage_offset(), x.dtype, x.is_conj(), x.is_neg()


@pytest.mark.parametrize(
    "x",
    [
        torch.ones(8, 8)[2::2, 1::3],
        torch.ones(8, 8)[2::2, 1::3].detach(),
        torch.ones(3, 1).expand(3, 5),
        torch.ones(10).unfold(0, 4, 2),
        torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last),
        torch.ones(6)[2:].view(torch.int16),
        torch.ones(4, dtype=torch.complex64)[1:].conj(),
        torch.ones(4, dtype=torch.complex64).conj().imag,
        torch.ones(0, 3),
        torch.tensor(True),
    ],
)
def test_strides_and_offsets_arrive(x):
    (y,) = moved(x)
    assert y.is_meta and layout(y) == layout(x)


def test_aliases_arrive_and_no_new_ones():
    x = torch.ones(8)
    whole, same, view, cut_off, bits, other = moved(
        x, x, x[2:], x[:4].detach(), x.view(torch.int32), x.clone()
    )
    assert whole is same and view._base is whole
    assert all(torch._C._is_alias_of(whole, y) for y in (view, cut_off, bits))
    assert not torch._C._is_alias_of(whole, other)


def test_marks_arrive():
    x = torch.ones(4, 5, 6)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=9)
    torch._dynamo.maybe_mark_dynamic(x, 1)
    torch._dynamo.mark_static(x, 2)
    (y,) = moved(x)
    assert vars(y) == vars(x) and y._dynamo_dynamic_indices == {0}


def test_gradients_flow_as_they_did_even_if_they_are_off_meanwhile():
    x = torch.ones(4, requires_grad=True)
    given = x, x[1:], x * 2, torch.ones(4)[1:].requires_grad_(), torch.nn.Parameter(torch.ones(2))
    with torch.no_grad():
        arrived = moved(*given)
    assert [(type(y), y.is_leaf, y.requires_grad) for y in arrived] == [
        (type(y), y.is_leaf, True) for y in given
    ]
    assert torch.autograd.grad(arrived[1].sum(), arrived[0])[0].is_meta


@dataclass(frozen=True, slots=True)
class Batch:
    x: torch.Tensor
    more: object


class Table(dict):
    pass


def test_tensors_inside_objects_arrive_and_the_originals_stay():
    x, options = torch.ones(3), SimpleNamespace(depth=2)
    batch = Batch(x, [UserDict(ids=x), Table(ids=x), SimpleNamespace(ids=x), options])
    (got,) = moved(batch)
    first, second, third, untouched = got.more
    assert got.x.is_meta and first["ids"] is second["ids"] is third.ids is got.x
    assert type(second) is Table and untouched is options
    assert batch.x is batch.more[0]["ids"] is batch.more[1]["ids"] is x


def test_a_case_may_keep_its_own_devices():
    assert moved(torch.ones(1), keep_devices=True)[0].is_cpu


def test_each_call_of_a_sequence_arrives():
    def get_calls():
        output = yield [torch.ones(6)[::2]]
        yield [output + 1]

    definitions = SimpleNamespace(get_model=torch.nn.Identity, get_calls=get_calls)
    assert [call.args[0].is_meta for call in Case(definitions, "c", device="meta").calls()] == [
        True,
        True,
    ]


def test_an_exported_program_moves_with_the_devices_in_its_graph(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            return x + torch.arange(3)

    torch.export.save(torch.export.export(Model(), (torch.ones(3),)), tmp_path / "model.pt2")
    case = Case.from_file(tmp_path / "model.pt2", device="meta")
    assert case.calls()[0].on(case.model()).is_meta


def test_capture_makes_no_second_copy_of_a_weight_that_is_as_it_was():
    whole, weight = torch.arange(8.0), torch.nn.Parameter(torch.ones(6)[2:])
    kept = Kept([weight, whole[1:5], whole[2::2]])
    same, rows, stepped = kept.copies()
    assert same.data_ptr() == weight.data_ptr()
    rows.zero_()
    assert (stepped.tolist(), whole[2]) == ([0, 0, 6], 2)
    weight.data.mul_(2)
    assert kept.copies()[0].tolist() == [1] * 4
