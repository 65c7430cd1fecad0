"""An input that fits the first layers that a model applies to it."""

from __future__ import annotations

import math
import re
from typing import Any

from orchestrator.commands.workflows.discovery.construction import TorchCall

BATCH, LENGTH, WIDTH = 2, 8, 16
USUAL_SIDES = (32, 28, 64, 224, 128, 256, 96, 48, 84, 16, 8)
KEEPS_SHAPE = re.compile(
    r"(leaky_?|p|r)?relu6?_?|[gsc]?elu|silu|mish|(hard)?(tanh|sigmoid|swish)|(log_?)?softmax"
    r"|softplus|(alpha)?dropout(\dd)?|identity|to|float|type_as|contiguous|clone|detach|rank"
    r"|r?sqrt|pow|square|exp|log|sin|cos|abs|neg|clamp|normalize",
    re.IGNORECASE,
)
# The position and the keyword of the argument that is the size of the input's last axis.
LAST_AXIS = {
    "Linear": (0, "in_features"),
    "LayerNorm": (0, "normalized_shape"),
    "RMSNorm": (0, "normalized_shape"),
    "BatchNorm1d": (0, "num_features"),
    **dict.fromkeys(("RNNCell", "LSTMCell", "GRUCell"), (0, "input_size")),
}
OF_SEQUENCES = {
    **dict.fromkeys(("RNN", "LSTM", "GRU"), (0, "input_size")),
    "MultiheadAttention": (0, "embed_dim"),
    **dict.fromkeys(("TransformerEncoderLayer", "TransformerDecoderLayer"), (0, "d_model")),
}
OF_ATTENTION = ("scaled_dot_product_attention", "transpose", "permute")
OF_IMAGES = re.compile(r"(?:Conv|ConvTranspose|BatchNorm|InstanceNorm)(\d)d")
WINDOW = re.compile(r"(conv|max_?pool|avg_?pool)\dd", re.IGNORECASE)


def input_for(steps: list[TorchCall], side: int | None = None) -> str | None:
    """Its source, or None if it cannot be told. `side` is an image's, if the model names it."""
    rank = next((x.args[0] for x in steps if x.name == "rank"), None)
    for index, step in enumerate(steps):
        if KEEPS_SHAPE.fullmatch(step.name) or step.keywords.get("keepdim"):
            continue
        if step.name in ("Embedding", "EmbeddingBag"):
            count = step.argument(0, "num_embeddings")
            length = _fixed_length(steps[index:]) or LENGTH
            return f"torch.randint({count}, ({BATCH}, {length}))" if _is_size(count) else None
        shape = _shape_for(step, steps[index + 1 :], rank, side)
        if shape and all(map(_is_size, shape)):
            return f"torch.randn({', '.join(map(str, shape))})"
        return None
    # Whatever is done to it keeps its shape, so any will do. If nothing is, it may be no tensor.
    return f"torch.randn({', '.join(map(str, _rows_of([WIDTH], rank)))})" if steps else None


def _shape_for(
    step: TorchCall, rest: list[TorchCall], rank: int | None, side: int | None
) -> list[Any] | None:
    if step.name == "TransformerEncoder":
        step = step.argument(0, "encoder_layer")
    if not isinstance(step, TorchCall):
        return None
    if step.name in LAST_AXIS:
        size = step.argument(*LAST_AXIS[step.name])
        if length := _fixed_length(rest):
            return [BATCH, length, size]
        takes_sequences = any(later.name in (*OF_SEQUENCES, *OF_ATTENTION) for later in rest)
        return _rows_of(size if isinstance(size, list) else [size], rank or 2 + takes_sequences)
    if step.name in OF_SEQUENCES:
        return _rows_of([step.argument(*OF_SEQUENCES[step.name])], 3)
    if step.name in ("matmul", "broadcast", "linear") and (sizes := _sizes_of(step.args)):
        return _rows_of([sizes[0] if step.name == "matmul" else sizes[-1]], rank)
    if found := OF_IMAGES.fullmatch(step.name):
        axes = int(found[1])
        channels = step.argument(0, "in_channels" if "Conv" in step.name else "num_features")
        return [BATCH, channels, *[side or _side_for([step, *rest], axes)] * axes]
    if _flattens(step):
        linear = next((x for x in rest if not KEEPS_SHAPE.fullmatch(x.name)), step)
        return [BATCH, linear.argument(0, "in_features")] if linear.name == "Linear" else None
    return None


def _fixed_length(steps: list[TorchCall]) -> int | None:
    """That of a table of positions, which is added to the whole sequence."""
    tables = (_sizes_of(step.args) for step in steps if step.name == "broadcast")
    return next((x[-2] for x in tables if x[1:] and _is_size(x[-2]) and x[-2] > 1), None)


def _side_for(steps: list[TorchCall], axes: int) -> int | None:
    """The side at which the convolutions give the first linear layer as many values as it takes."""
    names = [step.name.lower() for step in steps]
    if "linear" not in names:
        # An unknown layer may hold a linear one.
        return None if "unknown" in names else USUAL_SIDES[0]
    end = names.index("linear")
    if any(name.startswith("adaptive") or name in ("mean", "amax") for name in names[:end]):
        return USUAL_SIDES[0]
    wanted = steps[end].argument(0, "in_features")
    sides = (*USUAL_SIDES, *range(1, 1025))
    return next((x for x in sides if wanted and _count_after(steps[:end], x, axes) == wanted), None)


def _count_after(steps: list[TorchCall], side: int, axes: int) -> int | None:
    """How many values each image of this side has become."""
    channels = None
    for step in steps:
        if WINDOW.fullmatch(step.name):
            is_convolution = step.name.startswith("Conv")
            channels = step.argument(1, "out_channels") if is_convolution else channels
            if not (side := _side_after(step, side, is_convolution)):
                return None
        elif not (KEEPS_SHAPE.fullmatch(step.name) or "Norm" in step.name or _flattens(step)):
            return None
    return channels * side**axes if isinstance(channels, int) else None


def _side_after(window: TorchCall, side: int, is_convolution: bool) -> int:
    """0 if it cannot be told, or if the window does not fit."""
    first = 2 if is_convolution else 0
    kernel = window.argument(first, "kernel_size")
    stride = window.argument(first + 1, "stride", 1 if is_convolution else kernel)
    padding = window.argument(first + 2, "padding", 0)
    if padding == "same":
        return side
    dilation = window.argument(5 if is_convolution else 3, "dilation", 1)
    sizes = [x[0] if isinstance(x, list) and x else x for x in (kernel, stride, padding, dilation)]
    if not all(isinstance(size, int) for size in sizes) or not sizes[1]:
        return 0
    kernel, stride, padding, dilation = sizes
    moves = (side + 2 * padding - dilation * (kernel - 1) - 1) / stride
    return max(0, 1 + (math.ceil if window.keywords.get("ceil_mode") else math.floor)(moves))


def _flattens(step: TorchCall) -> bool:
    if step.name in ("view", "reshape"):
        return len(step.args) == 2
    return step.name.lower() == "flatten" and step.argument(0, "start_dim", 1) == 1


def _sizes_of(arguments: list[Any]) -> list[Any]:
    """Of a weight that a call such as torch.ones(4, 8) made."""
    weight = arguments[0] if arguments else None
    if not isinstance(weight, TorchCall) or not weight.args:
        return []
    return weight.args[0] if isinstance(weight.args[0], list) else weight.args


def _rows_of(last: list[Any], rank: int | None) -> list[Any]:
    return [BATCH, *[LENGTH] * ((rank or 2) - 1 - len(last)), *last]


def _is_size(value: Any) -> bool:
    return type(value) is int and value > 0
