"""The private names by which Inductor's parts are listed and switched off."""

from __future__ import annotations

import gc
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config, decomposition, lowering, pattern_matcher
from torch.utils import _pytree as pytree

from orchestrator.model.blame import LAST_RESORT, PASS, SUBSYSTEM
from orchestrator.worker.literals import literal

ASSIGNED_SETTING = re.compile(r"^(torch\.[\w.]*config\.\w+) \+?= ", re.MULTILINE)
CACHE_TAG = "torch.compiler.config.cache_key_tag"
OBSERVER = "torch.fx.passes.graph_transform_observer:GraphTransformObserver"
PASSES_PACKAGE = "torch._inductor.fx_passes."
PASSES_FOLDER = Path(lowering.__file__).with_name("fx_passes")
NAMED_PATTERN = re.compile(
    r"@register_\w*pattern\(.*?def (\w+)|def (\w+_pattern[\d_]*)\(", re.DOTALL
)
PASS_FILES = ("pre_grad", "joint_graph", "post_grad")
NAMED_PASS = re.compile(r'GraphTransformObserver\(\s*\w+,\s*"(\w+)",?\s*\)\.apply')
# Under these keys an operator has a Python kernel that takes it apart before any table is asked.
EARLY_KEYS = (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd)


@dataclass(frozen=True)
class Switch:
    """A part of code generation. It had a hand in a compile if `hook` ran, and `acted` holds."""

    off: str
    hook: str  # module:Class.method or module:function
    acted: Any = lambda result, *arguments: True
    breadth: int = SUBSYSTEM
    within: str = ""
    assigns: str = ""  # what `off` replaces, if that is no setting
    upstream: bool = False


def _setting(name: str, value: Any) -> str:
    return f"import torch._inductor.config\ntorch._inductor.config.{name} = {value}"


VECTOR_AXES = "torch._inductor.codegen.cpp:TilingSelect._select_tiling_indices"
PARTITIONER = "torch._inductor.compile_fx:min_cut_rematerialization_partition"
FALLS_BACK = "torch._inductor.graph:fallback_node_due_to_unsupported_type"
CODE_GENERATION = "code_generation"
SWITCHES = {
    CODE_GENERATION: Switch(
        "import torch._inductor.graph\n"
        f"{FALLS_BACK.replace(':', '.')} = lambda *arguments, **more: True",
        "torch._inductor.scheduler:SchedulerNode.__init__",
        breadth=LAST_RESORT,
        assigns=FALLS_BACK,
    ),
    "vectorization": Switch(
        # cpp.simdlen = 1 does the same, but builds Inductor's precompiled header anew.
        "from torch._inductor.codegen.cpp import TilingSelect\n"
        "TilingSelect._select_tiling_indices = lambda *arguments: []",
        "torch._inductor.codegen.cpp:TilingSelect.select_tiling",
        lambda result, *_: bool(result[1]),
        within=CODE_GENERATION,
        assigns=VECTOR_AXES,
    ),
    "fusion": Switch(
        _setting("max_fusion_size", 1),
        "torch._inductor.scheduler:FusedSchedulerNode.fuse",
        within=CODE_GENERATION,
    ),
    "inplace_buffers": Switch(
        _setting("inplace_buffers", False),
        "torch._inductor.codegen.common:KernelArgs.make_inplace",
        within=CODE_GENERATION,
    ),
    "buffer_reuse": Switch(
        _setting("allow_buffer_reuse", False),
        "torch._inductor.codegen.wrapper:ReuseLine.codegen",
    ),
    "layout_optimization": Switch(
        _setting("layout_optimization", False),
        "torch._inductor.graph:GraphLowering.decide_layout_opt",
        lambda result, *_: result,
    ),
    "stride_padding": Switch(
        _setting("comprehensive_padding", False),
        "torch._inductor.ir:Layout._pad_strides",
        lambda result, strides, *_: list(result) != list(strides),
    ),
    "split_reductions": Switch(
        _setting("split_reductions", False),
        "torch._inductor.ir:Reduction.create_multilayer",
        within=CODE_GENERATION,
    ),
    "unroll_reductions": Switch(
        _setting("unroll_reductions_threshold", 1),
        "torch._inductor.ir:Reduction._unroll_reduction_fn",
        within=CODE_GENERATION,
    ),
    "random": Switch(
        _setting("fallback_random", True),
        "torch._inductor.fx_passes.joint_graph:replace_random_passes",
        lambda result, *_: result,
    ),
    "cse": Switch(
        "import torch._functorch.config\ntorch._functorch.config.cse = False",
        "torch._functorch.partitioners:fx_graph_cse",
        lambda result, graph, *_: len(result.nodes) < len(graph.nodes),
        PASS,
    ),
    "recomputation": Switch(
        "from torch._functorch.partitioners import default_partition\n"
        "from torch._inductor import compile_fx\n"
        "compile_fx.min_cut_rematerialization_partition = (\n"
        "    lambda *arguments, compiler, **more: default_partition(*arguments, **more)\n"
        ")",
        PARTITIONER,
        assigns=PARTITIONER,
        upstream=True,
    ),
    "graph_cache": Switch(
        "import torch._functorch.config\ntorch._functorch.config.enable_autograd_cache = False\n"
        + _setting("fx_graph_cache", False),
        "torch._inductor.codecache:FxGraphCache.cache_hit_post_compile",
    ),
}
SETTINGS = (
    *ASSIGNED_SETTING.findall("\n".join(x.off for x in SWITCHES.values())),
    "torch._inductor.config.disabled_passes",
    CACHE_TAG,
)
ASSIGNED = (
    *(x.assigns for x in SWITCHES.values() if x.assigns),
    f"{OBSERVER}._check_disable_pass",
    "torch._inductor.pattern_matcher:PatternMatcherPass.apply",
)


def for_all_threads(lines: Sequence[str]) -> list[str]:
    """Newer releases keep an assignment to a setting for the thread that made it.

    Every other thread reads the value that an environment variable would have given.
    """
    shared = ["# An assigned setting holds for this thread. These lines give it to all others."]
    for setting in ASSIGNED_SETTING.findall("\n".join(lines)):
        module, _, name = setting.rpartition(".")
        shared.append(f"{module}._config[{literal(name)}].env_value_default = {setting}")
    return [*lines, *shared]


def without_passes(names: Sequence[str]) -> str:
    # Torch 2.10 lacks the setting, which takes every name that stands anywhere in its text.
    text = ",".join(names)
    is_exact = all(name in names for name in pass_names() if name in text)
    if hasattr(config, "disabled_passes") and is_exact:
        return _setting("disabled_passes", literal(f",{text}")).replace(" = ", " += ", 1)
    return f"""
from {OBSERVER.replace(":", " import ")}
def is_disabled(self, before=GraphTransformObserver._check_disable_pass):
    return self.passname in {literal(list(names))} or before(self)
GraphTransformObserver._check_disable_pass = is_disabled
"""


def without_patterns(names: Sequence[str]) -> str:
    return f"""
import collections, copy, inspect
from torch._inductor.pattern_matcher import PatternMatcherPass
def is_kept(entry):
    function = getattr(entry, "handler", None)
    function = function or inspect.getclosurevars(entry.extra_check).nonlocals.get("search_fn")
    names = getattr(function, "__qualname__", "").split(".")
    names += [getattr(function, "__name__", ""), getattr(entry, "pattern_name", "")]
    return {{{", ".join(map(literal, names))}}}.isdisjoint(names)
def apply_kept(self, graph, apply=PatternMatcherPass.apply, is_kept=is_kept):
    kept = copy.copy(self)
    kept.patterns = collections.defaultdict(list)
    kept.patterns.update({{key: list(filter(is_kept, x)) for key, x in self.patterns.items()}})
    return apply(kept, graph)
PatternMatcherPass.apply = apply_kept
"""


def without_decomposition(operator: str) -> str:
    packet = f"torch.ops.{operator}"
    early = """
    for key in (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd):
        op.py_kernels.pop(key, None)
    op._dispatch_cache.clear()"""
    is_early = operator in map(name_of, early_decomposed())
    return f"""
from torch._inductor import decomposition, lowering
for op in [getattr({packet}, x) for x in {packet}.overloads()]:{early if is_early else ""}
    for table in (decomposition.decompositions, decomposition.fast_random_decomps()):
        table.pop(op, None)
    if op not in lowering.lowerings:
        lowering.make_fallback(op, warn=False)
"""


def without_lowering(operator: str) -> str:
    call = f"lowering.make_fallback(torch.ops.{operator}, warn=False, override_decomp=True)"
    return f"from torch._inductor import lowering\n{call}"


def name_of(operator: Any) -> str:
    """As `aten.add`, without its overload."""
    return str(operator.overloadpacket)


def is_operator(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def early_decomposed() -> Iterator[Any]:
    """Whatever has a Python kernel was looked up by its name, so it is among the loaded."""
    for name in list(torch.ops.aten):
        packet = getattr(torch.ops.aten, name)
        for operator in [getattr(packet, overload) for overload in packet]:
            if any(key in operator.py_kernels for key in EARLY_KEYS):
                yield operator


def decomposed_operators() -> set[str]:
    operators = [*decomposition.fast_random_decomps(), *decomposition.decompositions]
    return set(map(name_of, filter(is_operator, [*operators, *early_decomposed()])))


def lowered_operators() -> set[str]:
    return set(map(name_of, filter(is_operator, lowering.lowerings)))


@cache
def pass_names() -> frozenset[str]:
    text = "".join((PASSES_FOLDER / f"{name}.py").read_text("utf-8") for name in PASS_FILES)
    return frozenset([*NAMED_PASS.findall(text), *(f"pass_pattern_{i}" for i in range(3))])


def names_of(entry: Any) -> list[str]:
    """A pattern's own name first, then the others that `without_patterns` knows it by."""
    function = function_of(entry)
    names = [
        getattr(function, "__name__", ""),
        *getattr(function, "__qualname__", "").split(".")[-2::-1],
    ]
    names.append(getattr(entry, "pattern_name", None) or "")
    return [
        name
        for name in names
        if name.isidentifier() and name not in ("fn", "partialize_and_update_signature")
    ]


def function_of(entry: Any) -> Any:
    handler = getattr(entry, "handler", None)
    return handler or inspect.getclosurevars(entry.extra_check).nonlocals.get("search_fn")


def written_function_of(entry: Any) -> Any:
    """Some patterns are wrapped, to be given a dropout rate."""
    function = function_of(entry)
    cells = inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}
    return cells.get("partial_func", function)


def pattern_names() -> set[str]:
    """Those that are loaded, a case's own among them, and those that a compile may load."""
    ours = [x for name, x in list(sys.modules.items()) if name.startswith(PASSES_PACKAGE)]
    # A server's objects are frozen, and so hidden from the collector.
    held = [*gc.get_objects(), *pytree.tree_leaves([list(vars(x).values()) for x in ours])]
    passes = [x for x in held if issubclass(type(x), pattern_matcher.PatternMatcherPass)]
    entries = [entry for x in passes for entries in x.patterns.values() for entry in entries]
    text = "".join(file.read_text("utf-8") for file in PASSES_FOLDER.glob("*.py"))
    written = {"".join(names) for names in NAMED_PATTERN.findall(text)} - {"fn"}
    return written | {name for entry in entries for name in names_of(entry)}


def owner_of(reference: str) -> tuple[Any, str]:
    """The module or class that holds `module:attribute`, and the last name."""
    module, _, path = reference.partition(":")
    owner, _, name = path.rpartition(".")
    return pkgutil.resolve_name(f"{module}:{owner}"), name


class Snapshot:
    """All that switching parts off may change."""

    def __init__(self) -> None:
        self.values = []
        for reference in (*ASSIGNED, *(":".join(x.rsplit(".", 1)) for x in SETTINGS)):
            with suppress(AttributeError, ImportError):
                owner, name = owner_of(reference)
                self.values.append((owner, name, getattr(owner, name)))
                if reference not in ASSIGNED:
                    entry = owner._config[name]
                    self.values.append((entry, "env_value_default", entry.env_value_default))
        self.operators = list(early_decomposed())
        tables = [decomposition.decompositions, decomposition.fast_random_decomps()]
        tables += [lowering.lowerings, *(x.py_kernels for x in self.operators)]
        self.tables: list[tuple[Any, Any]] = [(table, dict(table)) for table in tables]

    def restore(self) -> None:
        for owner, name, value in self.values:
            setattr(owner, name, value)
        for table, entries in self.tables:
            table.update(entries)
        for operator in self.operators:
            operator._dispatch_cache.clear()
