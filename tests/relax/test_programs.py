"""Between TVMScript and the reducer's Program, without the gate."""

from pathlib import Path

import pytest
import torch

from orchestrator.model.trials import Backend, CaseRef, Trial
from orchestrator.worker.formats.relax import inference
from orchestrator.worker.formats.relax.case import RelaxCase
from orchestrator.worker.formats.relax.loading import load
from orchestrator.worker.formats.relax.reading import read_program
from orchestrator.worker.formats.relax.tracing import UnoptimizedValues
from orchestrator.worker.formats.relax.writing import Source

TIDY = """@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((4, 3), "float32")):
        with R.dataflow():
            parts = R.split(x, 2)
            shifted = R.add(parts[1], R.const([0.1, 2.0, -3.0], "float32"))
            flat = R.reshape(shifted, [6])
            last = R.take(flat, R.const([5], "int64"), axis=0)
            R.output(last)
        return last
"""


@pytest.fixture(scope="module")
def program():
    return read_program(load(RelaxCase(Path("code.txt"), TIDY)))


def test_tidy_text_is_written_back_as_it_was(program):
    assert Source(program).text == TIDY


def test_the_tracer_gives_real_values(program, tmp_path):
    unoptimized = UnoptimizedValues(Trial("", CaseRef("relax", ""), Backend("tvm")))
    values = unoptimized.values(program, inference.infer(program))
    torch.testing.assert_close(values["last"], values["x"][3, 2:] - 3)


def test_refitting_follows_a_reshape_but_refuses_an_index_out_of_range(program):
    def with_rows(count):
        x = program.leaves["x"].mapped(lambda _: torch.ones(count, 3))
        return inference.refitted(program.with_leaves([x]))

    assert with_rows(6).ops[2].args[1] == [9]
    assert with_rows(2) is None
