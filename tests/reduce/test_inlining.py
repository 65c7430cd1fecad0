"""A case and its project's modules as one module that means the same."""

import ast
import textwrap
from dataclasses import replace

import pytest

from orchestrator.model.observations import OPENED, Observation
from orchestrator.model.syntax_trees import number
from orchestrator.worker.programs.code.effects import import_effects, operator_contracts
from orchestrator.worker.programs.code.printing import printed
from orchestrator.worker.scripts.inlining import CannotInline, Inliner
from orchestrator.worker.scripts.project_files import ProjectFiles


@pytest.fixture
def inlined(tmp_path):
    def inline(case, kept=(), **modules):
        files = {f"{name.replace('_in_', '/')}.py": text for name, text in modules.items()}
        for name, text in (files | {"case.py": case}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        reads = [Observation(OPENED, "unknown", str(tmp_path / name)).encode() for name in files]
        return Inliner(ProjectFiles(tmp_path, tmp_path / "case.py", reads), list(kept)).code()

    return inline


def inputs_of(code):
    names = {"__name__": "__main__"}
    exec(printed(code.tree.body), names)
    return names["get_inputs"]()


SAME_MEANING = {
    "namesakes": (
        "import one, two\nSIZE = 3\ndef get_inputs(): return [SIZE, one.size(), two.size()]",
        {"one": "SIZE = 1\ndef size(): return SIZE", "two": "SIZE = 2\ndef size(): return SIZE"},
        [3, 1, 2],
    ),
    "a local would hide it": (
        "import one\ndef get_inputs():\n size = one.size + 1\n return [size]",
        {"one": "size = 1"},
        [2],
    ),
    "a parameter is no global": (
        "import one\nsize = 5\ndef get_inputs(): return [one.twice(size=size), one.size]",
        {"one": "size = 1\ndef twice(size): return 2 * size"},
        [10, 1],
    ),
    "a package that hands names on": (
        "from pack import *\nimport pack.deep as d\ndef get_inputs(): return [value(), d.BASE]",
        {
            "pack_in___init__": "from .deep import inner as value\n__all__ = ['value']",
            "pack_in_deep": "from . import leaf\nBASE = 4\ndef inner(): return BASE + leaf.ONE",
            "pack_in_leaf": "ONE = 1",
        },
        [5, 4],
    ),
    "a function named as its module": (
        "from pack import step\ndef get_inputs(): return [step()]",
        {"pack_in___init__": "from .step import step", "pack_in_step": "def step(): return 7"},
        [7],
    ),
    "a flag that is set from outside": (
        "def get_inputs():\n import one\n one.flag = 2\n return [one.read()]",
        {"one": "flag = 1\ndef read(): return flag"},
        [2],
    ),
    "a builtin that one module replaces": (
        "import one\ndef get_inputs(): return [max(1, 2), one.max(1, 2)]",
        {"one": "def max(*_): return 0"},
        [2, 0],
    ),
    "one name for two installed things": (
        "import one\nfrom math import floor as f\ndef get_inputs(): return [f(1.5), one.up(1.5)]",
        {"one": "from math import ceil as f\ndef up(x): return f(x)"},
        [1, 2],
    ),
    "the case's functions come from elsewhere": (
        "from one import make as get_inputs\nif __name__ == '__main__':\n 1 / 0",
        {"one": "from __future__ import annotations\ndef make() -> Unknown: return [1]"},
        [1],
    ),
    "a register of subclasses": (
        "import one\ndef get_inputs(): return one.Base.names",
        {
            "one": "class Base:\n names = []\n def __init_subclass__(c): c.names.append(1)\n"
            "class Unused(Base): pass"
        },
        [1],
    ),
    "a class that only a pickle names": (
        "import pickle\nclass Kept: size = 6\ndef get_inputs():\n"
        " found = type('Reader', (pickle.Unpickler,), {'find_class': lambda *x: FOUND[x[2]]})\n"
        " return [found(__import__('io').BytesIO(b'cm\\nKept\\n.')).load().size]\n"
        "FOUND = locals()",
        {},
        [6],
    ),
    "long lines and strings": (
        f"def get_inputs(): return [{'100000, ' * 40}'a, \"b', '''x:\n\n    y''']",
        {},
        [*[100000] * 40, 'a, "b', "x:\n\n    y"],
    ),
}


@pytest.mark.parametrize("name", SAME_MEANING)
def test_it_means_the_same(inlined, name):
    case, modules, expected = SAME_MEANING[name]
    assert inputs_of(inlined(case, **modules)) == expected


def test_a_module_as_a_value_is_refused(inlined):
    with pytest.raises(CannotInline, match="the module one is used as a value"):
        inlined("import one\ndef get_inputs(): return [getattr(one, 'x')]", one="x = 1")


def test_what_the_compiler_imports_stays_a_module(inlined):
    case = "import one\nimport two\ndef get_inputs(): return [one.x, two.y]"
    code = inlined(case, kept=["npu"], npu="import one", one="x = 1", two="y = 2")
    assert code.text == "import one\ny = 2\n\ndef get_inputs():\n    return [one.x, y]"


def test_the_effects_of_an_import_come_with_what_they_need(inlined):
    case = """
        import json, torch
        LIMIT, OTHER = 2, 3
        UNUSED = 4
        torch.manual_seed(0)
        torch._dynamo.config.recompile_limit = LIMIT
        class Model: pass
    """
    wanted = (
        "import json, torch\nLIMIT, OTHER = (2, 3)\ntorch._dynamo.config.recompile_limit = LIMIT"
    )
    assert import_effects(inlined(case), with_imports=False).text == wanted


def test_a_custom_operator_goes_whole_or_stays_whole(inlined):
    case = """
        import torch
        @torch.library.custom_op("own::fill", mutates_args=["x", "y"])
        def fill(x, y): x.copy_(y.zero_())
        def get_inputs(): return [fill, 2]
    """
    code = inlined(case)
    code = replace(code, fixed=operator_contracts(code.tree))
    constants = {x.value: key for key, x in code.nodes.items() if isinstance(x, ast.Constant)}
    assert code.edited({constants["y"]: None}) is None
    assert "[fill]" in code.edited({constants[2]: None}).text


def test_a_submodule_stays_imported_while_it_is_named(inlined):
    code = inlined("import xml\nimport xml.dom\nxml.dom.flag = 1")
    _, imported, used = map(number, code.tree.body)
    assert code.edited({imported: None}) is None
    assert code.edited({imported: None, used: None}).text == ""
