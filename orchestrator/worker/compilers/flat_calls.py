"""Call a runtime that takes and gives flat lists of tensors as the model itself is called.

Scripts quote the functions that have no `script` parameter.
"""

import inspect
from collections.abc import Callable

import torch
from torch.utils._pytree import tree_leaves

from orchestrator.worker.compilers.script import Script

NUMPY_DTYPES = {
    *(torch.bool, torch.float16, torch.float32, torch.float64),
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
}
EAGER_CALL = (
    "eager, *call = copy.deepcopy((model, inputs, keywords))",
    "versions = [(x, x._version) if torch.is_tensor(x) else None for x in tree_leaves(call)]",
    "output = eager(*call[0], **call[1])",
    "like = tree_leaves(output)",
    "mutated = [place for place, x in enumerate(versions) if x and x[0]._version != x[1]]",
    "del eager",
)
EXPORTED_OUTPUTS = (
    'like = [getattr(x, "meta", {}).get("val", x) for x in exported.graph.output_node().args[0]]',
    "like = like[len(like) - exported.call_spec.out_spec.num_leaves :]",
)


def is_array(x: object) -> bool:
    """Whether it goes to NumPy and back as it is."""
    return isinstance(x, torch.Tensor) and x.dtype in NUMPY_DTYPES and x.is_cpu


def is_plain(script: Script) -> bool:
    """Whether the model takes its tensors one by one, and it and NumPy have the same values."""
    return not (script.traits.keywords or script.traits.special_values)


def define_eager_call(script: Script) -> None:
    """Without an exported program, only the model can tell what it returns and overwrites."""
    script.imports.append("import copy")
    script.use("torch.utils._pytree", "tree_leaves")
    _define_keywords(script)
    script.add(*EAGER_CALL)


def define_inputs(script: Script, names: str) -> tuple[str, str]:
    """The parameters of a function like the model, and its tensors in the order of `names`."""
    script.add(f"names = {names}")
    if is_plain(script):
        return "*inputs", "inputs"
    _define_helpers(script)
    script.add("places = input_places(names, model, inputs, keywords)")
    return "*inputs, **given", "tensors_at(places, inputs, [given[name] for name in keywords])"


def define_example(script: Script, names: str) -> str:
    """An expression for the example's tensors, in the order of `names`."""
    _define_helpers(script)
    places = f"input_places({names}, model, inputs, keywords)"
    return f"tensors_at({places}, inputs, list(keywords.values()))"


def define_outputs(script: Script, is_exported: bool) -> Callable[[str], str]:
    """Returns what makes the model's own leaves of an expression for the runtime's tensors."""
    if is_plain(script):
        return lambda outputs: outputs
    script.quote(restored)
    if is_exported:
        script.add(*EXPORTED_OUTPUTS)
    else:
        define_eager_call(script)
    return lambda outputs: f"restored({outputs}, like)"


def _define_helpers(script: Script) -> None:
    script.imports.append("import inspect")
    script.use("torch.utils._pytree", "tree_leaves")
    script.quote(input_places, tensors_at)
    _define_keywords(script)


def _define_keywords(script: Script) -> None:
    if not script.traits.keywords and "keywords = {}" not in script.lines:
        script.add("keywords = {}")


def input_places(names: list, model: torch.nn.Module, inputs: tuple, keywords: dict) -> list[int]:
    """For each input of a file, its place among the leaves: by name if it can be, or in order."""
    parameters = [*inspect.signature(model.forward).parameters, *[""] * len(inputs)]
    arguments = [*zip(parameters, inputs, strict=False), *keywords.items()]
    leaves = [(name, x) for name, value in arguments for x in tree_leaves(value)]
    owners = [name for name, _ in leaves]
    if all(owners.count(name) == 1 for name in names):
        return [owners.index(name) for name in names]
    for kinds in (torch.Tensor, (torch.Tensor, int), (torch.Tensor, int, float)):
        places = [place for place, (_, x) in enumerate(leaves) if isinstance(x, kinds)]
        if len(places) == len(names):
            return places
    raise ValueError(f"the file takes {names}, and the model is given {owners}")


def tensors_at(places: list[int], *arguments: object) -> list[torch.Tensor]:
    """A complex number is a pair of floats."""
    leaves = tree_leaves(arguments)
    tensors = [torch.as_tensor(leaves[place]).detach().cpu().resolve_conj() for place in places]
    return [(torch.view_as_real(x) if x.is_complex() else x).resolve_neg() for x in tensors]


def restored(outputs: list[torch.Tensor], like: list) -> list:
    """With the Nones, the numbers and the complex tensors for which a runtime has no type."""
    if len(outputs) != sum(x is not None for x in like):
        return outputs
    leaves: list = []
    for x in like:
        y = None if x is None else outputs.pop(0)
        if y is None or not torch.is_tensor(x):
            leaves.append(y.item() if y is not None and y.numel() == 1 else y)
        elif x.is_complex() and y.dtype == x.dtype.to_real() and y.shape[-1:] == (2,):
            leaves.append(torch.view_as_complex(y.contiguous()).to(x.device))
        else:
            leaves.append(y.to(x.device))
    return leaves
