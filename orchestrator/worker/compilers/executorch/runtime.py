"""The lines that run a .pte on ExecuTorch's runtime, or through the user's own runner."""

from __future__ import annotations

from orchestrator.worker.compilers import flat_calls
from orchestrator.worker.compilers.executorch import private
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.compilers.staged import FLAT_INPUTS

LAYOUT = (
    "def layout(x):",
    "    is_last = x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous()",
    "    return torch.channels_last if is_last else torch.contiguous_format",
    "",
)
# The runtime would silently misread a layout other than the one that it was exported with.
PACKED = (
    "def packed(x, like):",
    "    return x.detach().clone(memory_format=layout(like)) if torch.is_tensor(x) else x",
    "",
)
MUTATED = (
    "signature = exported.run_decompositions({}).graph_signature",
    "mutated = [signature.user_inputs.index(x) for x in signature.user_inputs_to_mutate.values()]",
)
COPY_BACK = (
    "    if len(outputs) == len(mutated) + len({}):",
    "        for index in mutated:  # these come first",
    "            given[index].detach().copy_(outputs.pop(0))",
)


def define_input_layouts(script: Script) -> None:
    """The runtime refuses any strides but those of two layouts."""
    if not script.traits.strided:
        return
    script.add(*LAYOUT)
    pack = "x.contiguous(memory_format=layout(x))"
    if not script.traits.keywords:
        script.add(f"inputs = tuple({pack} for x in inputs)")
        return
    script.use("torch.utils._pytree", "tree_map_only")
    both = "inputs, keywords"
    packing = f"{both} = tree_map_only(torch.Tensor, lambda x: {pack}, ({both}))"
    if script.traits.dynamic:
        # Such shapes go by the identity of each tensor.
        script.add("if not isinstance(dynamic_shapes, torch.export.ShapesCollection):")
        packing = f"    {packing}"
    script.add(packing)


def define_loaded(script: Script, data: str, threads: int) -> None:
    script.use("executorch.runtime", "Runtime")
    script.add(f"{script.use_name(private.RESET_THREADS)}({threads})")
    script.add(f"loaded = Runtime.get().load_program({data})")


def define_method(script: Script, data: str, threads: int) -> str:
    define_loaded(script, data, threads)
    script.add('method = loaded.load_method("forward")')
    script.add("method.program = loaded  # whose bytes it reads as it runs")
    return "method.execute(inputs)"


def define_call(script: Script, run: str, is_list: bool) -> str:
    """`run` is an expression of the flat `inputs`."""
    traits = script.traits
    if not is_list:
        script.use("torch.utils._pytree", "tree_leaves")
        run = f"tree_leaves({run})"
    if not (traits.keywords or traits.strided or traits.mutates_inputs):
        return f"lambda *inputs: {run}"
    if traits.built == ".pte":
        flat_calls.define_eager_call(script)
    elif traits.mutates_inputs:
        script.add(*MUTATED)
    if traits.strided:
        examples = "tree_leaves((inputs, list(keywords.values())))" if traits.keywords else "inputs"
        script.add(f"examples = {examples}", "", *PACKED)
    if traits.keywords:
        script.use("torch.utils._pytree", "tree_leaves")
        script.add("", "def compiled(*inputs, **given):", f"    given = {FLAT_INPUTS}")
    else:
        script.add("", "def compiled(*given):")
    script.add(
        f"    inputs = list({'map(packed, given, examples)' if traits.strided else 'given'})"
    )
    script.add(f"    outputs = {run}")
    if traits.mutates_inputs:
        returned = "like" if traits.built == ".pte" else "signature.user_outputs"
        script.add(*(line.format(returned) for line in COPY_BACK))
    script.add("    return outputs", "")
    return "compiled"
