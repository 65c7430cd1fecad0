"""Say in words how a varied input differs from the example."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.model.kernel_inputs import KernelInput, Size
from orchestrator.worker.judge.kernels.arguments import Arguments
from orchestrator.worker.judge.kernels.layouts import LAYOUTS
from orchestrator.worker.judge.kernels.values import CHANGES
from orchestrator.worker.judge.verdict import some_of


def described(varied: KernelInput, arguments: Arguments) -> str:
    """As the start of a message. It is empty for the example."""
    parts = list(traits(varied, arguments))
    if arguments.sizes(varied) != arguments.given:
        parts.insert(0, shapes(varied, arguments))
    return f"when {' and '.join(parts)}, " if parts else ""


def shapes(varied: KernelInput, arguments: Arguments) -> str:
    found = arguments.shapes(arguments.sizes(varied)).values()
    listed = some_of([str(list(shape)) for shape in found])
    return f"the shapes are {listed}" if len(found) > 1 else f"the shape is {listed}"


def traits(varied: KernelInput, arguments: Arguments) -> Iterator[str]:
    """All but its sizes."""
    for index, layout in varied.layouts:
        yield f"{arguments.names[index]} {LAYOUTS[layout].said}"
    for index, change in varied.values:
        yield f"{arguments.names[index]} {CHANGES[change].said}"
    if varied.gradient_layout:
        yield f"the output's gradient {varied.gradient_layout}"
    if varied.moved:
        yield f"the constant weights are moved ({some_of(varied.moved)})"
    if varied.same_memory:
        yield "it is called again with new values at the same address"
    elif varied.earlier:
        yield "it is called again with other values"
    if varied.before:
        yield f"it follows a call in which {shapes(varied.before, arguments)}"


def name_of(size: Size, arguments: Arguments) -> str:
    """By the dimension that has the size itself, and not a multiple of it."""
    index, axis = min(size.places, key=lambda place: (place[1] < 0, arguments.given[place]))
    rank = arguments.tensors[index].tensor.dim()
    which = "the last size" if axis == rank - 1 else f"size {axis}" if axis else "the first size"
    return which if index == min(arguments.tensors) else f"{which} of {arguments.names[index]}"
