"""Private hooks that tell which parts of Inductor touch a graph. One that is gone tells nothing."""

from __future__ import annotations

import copy
import functools
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch._inductor import lowering
from torch.fx.experimental import proxy_tensor

from orchestrator.model.blame import DETOUR, PASS, PRODUCT, RULE, SUBSYSTEM, Part
from orchestrator.worker.compilers.inductor import private_hooks
from orchestrator.worker.compilers.inductor import private_switches as private
from orchestrator.worker.compilers.inductor.listings import call_text, essential_lines, listing
from orchestrator.worker.compilers.inductor.switches import DECOMPOSITION, LOWERING
from orchestrator.worker.compilers.places import place, place_of
from orchestrator.worker.journal import Journal

Function = Callable[..., Any]
LOADS_AND_STORES = {"get_index", "load", "store", "store_reduction", "constant", "to_dtype"}


def report_to(journal: Journal | None, last_stage: str) -> None:
    """The hooks stay for the rest of the process, and are idle without a journal."""
    if journal and not PART_HOOKS.is_installed:
        PART_HOOKS.install()
    PART_HOOKS.journal, PART_HOOKS.ends_at_dynamo = journal, last_stage == "dynamo"


class PartHooks:
    """Each method takes the place of one of Inductor's functions, and gets that as `run`."""

    def __init__(self) -> None:
        self.journal: Any = None
        self.is_installed = self.ends_at_dynamo = False
        self.shown: set[str] = set()  # parts whose work is recorded once, however often they run

    def install(self) -> None:
        self.is_installed = True
        hooks: dict[str, Function] = {
            f"{private.OBSERVER}.apply_gm_pass": self.run_pass,
            f"{private.OBSERVER}.apply_graph_pass": self.run_pass,
            "torch._inductor.pattern_matcher:PatternMatcherPass.apply": self.run_patterns,
            "torch.fx.experimental.proxy_tensor:maybe_handle_decomp": self.decompose,
            "torch._inductor.graph:GraphLowering.call_function": self.lower,
            "torch._inductor.graph:GraphLowering.codegen": self.generate,
            "torch._dynamo.output_graph:OutputGraph.create_proxy": self.capture,
        }
        for reference, hook in hooks.items():
            private_hooks.install(reference, hook, self._is_on)
        for name, switch in private.SWITCHES.items():
            hook = functools.partial(self.run_switch, name, switch)
            private_hooks.install(switch.hook, hook, self._is_on)
        for operator in private.early_decomposed():
            for key in operator.py_kernels.keys() & private.EARLY_KEYS:
                hook = functools.partial(self.decompose_early, operator)
                operator.py_kernels[key] = private_hooks.around(
                    operator.py_kernels[key], hook, self._is_on
                )
            operator._dispatch_cache.clear()  # or it would go on calling the unhooked kernel

    def run_pass(self, run: Function, observer: Any, function: Function) -> Any:
        # Its patterns speak for themselves.
        if hasattr(getattr(function, "__self__", None), "patterns"):
            return run(observer, function)
        part = Part(observer.passname, place_of(function), PASS)
        with self.journal.touching(part, lambda: listing(observer.gm.graph.nodes)):
            return run(observer, function)

    def run_patterns(self, run: Function, patterns: Any, target: Any) -> Any:
        graph, watched = getattr(target, "graph", target), copy.copy(patterns)
        # Only patterns that could match are copied, since there are thousands.
        present = {(node.op, node.target) for node in graph.nodes}
        watched.patterns = defaultdict(list, patterns.patterns)
        for key in [key for key in patterns.patterns if key in present or key[0] == "call_module"]:
            watched.patterns[key] = [self._watched(x, graph) for x in patterns.patterns[key]]
        return run(watched, target)

    def decompose(self, run: Function, mode: Any, operator: Any, args: Any, kwargs: Any) -> Any:
        table = getattr(mode, "decomposition_table", None)
        table = proxy_tensor.CURRENT_DECOMPOSITION_TABLE if table is None else table
        if operator not in table or not private.is_operator(operator):
            return run(mode, operator, args, kwargs)
        work = functools.partial(run, mode, operator, args, kwargs)
        return self._decomposed(operator, table[operator], mode, work, args, kwargs)

    def decompose_early(self, operator: Any, run: Function, /, *args: Any, **kwargs: Any) -> Any:
        work = functools.partial(run, *args, **kwargs)
        return self._decomposed(operator, run, proxy_tensor.get_proxy_mode(), work, args, kwargs)

    def lower(self, run: Function, graph: Any, target: Any, args: Any, kwargs: Any) -> Any:
        function = private.is_operator(target) and lowering.lowerings.get(target)
        if not function or target in lowering.fallbacks:
            return run(graph, target, args, kwargs)
        # Without one lowering, the kernel of its neighbours is another, so they are its subject.
        targets = filter(private.is_operator, (node.target for node in graph.graph.nodes))
        name = LOWERING + private.name_of(target)
        subject = "" if name in self.shown else " ".join(sorted(set(map(private.name_of, targets))))
        part = Part(name, place_of(function), DETOUR, subject=subject)
        self.shown.add(name)
        try:
            result = run(graph, target, args, kwargs)
        except Exception:
            self.journal.touched(replace(part, unfinished=True))
            raise
        self.journal.touched(replace(part, within=private.CODE_GENERATION))
        return result

    def generate(self, run: Function, graph: Any) -> Any:
        result = run(graph)
        code = str(getattr(result[0], "value", result[0]))
        self.journal.touched(Part(PRODUCT, after=essential_lines(code), optional=False))
        return result

    def capture(self, run: Function, *arguments: Any, **keywords: Any) -> Any:
        """Nothing of Dynamo can be switched off, but its caller here is what handles a call."""
        frame: Any = sys._getframe(2)  # past the wrapper that `around` made
        code = frame.f_code
        if self.ends_at_dynamo:
            name = getattr(code, "co_qualname", code.co_name)
            where = place(code.co_filename, frame.f_lineno)
            self.journal.touched(Part(name, where, SUBSYSTEM, optional=False))
        return run(*arguments, **keywords)

    def run_switch(
        self, name: str, switch: private.Switch, run: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        result = run(*args, **kwargs)
        if switch.acted(result, *args):
            subject = _loop_text(args[1]) if switch.assigns == private.VECTOR_AXES else ""
            part = Part(name, place_of(run), switch.breadth, subject=subject, within=switch.within)
            self.journal.touched(replace(part, upstream=switch.upstream))
        return result

    def _watched(self, entry: Any, graph: Any) -> Any:
        def part() -> Part:
            name = next(iter(private.names_of(entry)), "")
            return Part(name, place_of(private.written_function_of(entry)), RULE)

        def check(match: Any) -> Any:
            with self.journal.touching(part(), str):
                return entry.extra_check(match)

        def apply(match: Any, *arguments: Any) -> None:
            # Only the nodes that matched and the new ones: a large model has thousands of matches.
            others = set(graph.nodes) - set(match.nodes)
            with self.journal.touching(
                part(), lambda: listing(x for x in graph.nodes if x not in others)
            ):
                entry.apply(match, *arguments)

        watched = copy.copy(entry)
        watched.extra_check, watched.apply = check, apply
        return watched

    def _decomposed(
        self, operator: Any, function: Function, mode: Any, run: Function, *given: Any
    ) -> Any:
        """Without a mode no graph is being traced, and only an error counts."""
        nodes = mode.tracer.graph.nodes if mode else []
        part = Part(DECOMPOSITION + private.name_of(operator), place_of(function), DETOUR)
        count = len(nodes)
        with self.journal.touching(part, str):
            result = run()
        if mode and result is not NotImplemented and part.name not in self.shown:
            self.shown.add(part.name)
            before, after = f"{call_text(operator, *given)}\n", listing(list(nodes)[count:])
            self.journal.touched(replace(part, before=before, after=after))
        return result

    def _is_on(self) -> bool:
        return self.journal is not None


def _loop_text(functions: list[Any]) -> str:
    """What a loop computes, and in which dtypes: the same for `min` and `amin`."""
    from torch._inductor.codegen import cpp_utils

    bodies = cpp_utils._get_loop_body(functions)
    blocks = [block for body in bodies for block in (body.root_block, *body.subblocks.values())]
    nodes = [node for block in blocks for node in block.graph.nodes if node.op == "call_method"]
    work = {node.args[3] if node.target == "reduction" else node.target for node in nodes}
    dtypes = sorted(map(str, cpp_utils._get_dtype_from_loopbodies(bodies)))
    return f"{', '.join(sorted(work - LOADS_AND_STORES)) or 'copy'} of {', '.join(dtypes)}"


PART_HOOKS = PartHooks()
