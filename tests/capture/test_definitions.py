"""A program's functions as one flat module that means the same."""

import ast

from orchestrator.worker.recording.copying.definitions import Definitions


def scaling(factor):
    def scale(x, *, factor):
        return x * factor

    def run(x):
        return scale(x, factor=10) + (lambda factor: factor)(factor=100) + factor

    return run


def test_a_renamed_variable_leaves_its_local_namesakes_alone():
    definitions = Definitions()
    names = [definitions.define(scaling(factor)) for factor in (2, 3)]
    module = {}
    exec("\n".join([*definitions.head, *(ast.unparse(x) for _, x in definitions.blocks)]), module)
    assert [module[name](1) for name in names] == [112, 113]
