"""What is left out, because it has no single right answer or no compiler can be asked for it."""

from fnmatch import fnmatchcase
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from orchestrator.worker.sources.operators import database
from orchestrator.worker.sources.operators.database import Sample
from orchestrator.worker.sources.operators.tensors import is_written_out
from orchestrator.worker.sources.operators.text import MODULES, NoLiteral, call

LEFT_OUT = {
    "its result is uninitialised memory": "empty* new_empty* resize_ resize_as_",
    "its factors are unique only up to sign, order or pivoting": (
        "svd qr geqrf linalg.svd linalg.qr linalg.eig linalg.eigh linalg.eigvals linalg.ldl_*"
    ),
    "rounding noise decides the rank of its matrix": (
        "linalg.lstsq* linalg.matrix_rank* linalg.pinv.singular"
    ),
    "it may return the index of any of the tied values": "mode",
    "it works on sparse tensors": "sparse.* to_sparse",
    "it needs a GPU": "jiterator_* *_scaled_mm* *_attention_forward *.triton_* *.without_cudnn",
    "it reads storage outside its input": "as_strided.partial_views",
    "it takes or returns complex numbers": (
        "complex polar imag view_as_* cfloat cdouble chalf *.complex istft stft"
        " fft.fft fft.fft[2n] fft.ifft fft.ifft[2n] fft.rfft* fft.ihfft*"
    ),
    "its result is no tensor": "allclose equal item broadcast_shapes",
    "the shape of its result depends on the data": (
        "argwhere bincount masked_select nonzero unique unique_consecutive"
    ),
    "OpInfo tests it through a helper of its own": "max_pool2d_with_indices_backward",
}
ATTENTION = "nn.functional.scaled_dot_product_attention"
ORDERING = {"argsort", "cummax", "cummin", "kthvalue", "median", "nanmedian", "sort", "topk"}
OVERWRITING = {"index_copy", "index_put", "put", "scatter"}
NORMALISING = ("batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm")
MOST_WRITTEN_VALUES = 2_000


def reason_to_leave_out(operator: str) -> str | None:
    for reason, patterns in LEFT_OUT.items():
        if any(fnmatchcase(operator, pattern) for pattern in patterns.split()):
            return reason
    # OpInfo resets the seed around random operators. Attention is random only with dropout.
    code = getattr(database.operators()[operator].op, "__code__", None)
    if code is not None and "wrapper_set_seed" in code.co_names and operator != ATTENTION:
        return "it is random"
    return None


def is_fair(sample: Sample) -> bool:
    written = [tensor for tensor in sample.tensors if is_written_out(tensor, sample)]
    return (
        sum(tensor.numel() for tensor in written) <= MOST_WRITTEN_VALUES
        and all(_is_plain(tensor) for tensor in sample.tensors)
        and not _is_ambiguous(sample)
        and _can_be_captured(sample)
    )


def _is_plain(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_complex()
    )


def _is_ambiguous(sample: Sample) -> bool:
    name, args = sample.operator, sample.args
    if name == ATTENTION:
        return bool(sample.kwargs.get("dropout_p"))
    if name == "byte":  # C++ leaves the cast of a negative float to an unsigned type undefined
        return args[0].is_floating_point() and bool((args[0] < 0).any())
    negative = any(isinstance(value, int | float) and value < 0 for value in sample.constants)
    if negative and any(part in name for part in NORMALISING):  # no negative eps is valid
        return True
    if sample.dtype == "uint8" and sample.kwargs.get("alpha", 1) < 0:
        return True
    if name.startswith(("linspace", "logspace")):  # rounding decides what a step is truncated to
        return "float" not in sample.dtype
    if name == "topk" and args[4:] == (False,):  # sorted=False allows any order
        return True
    if name in ORDERING and not sample.kwargs.get("stable"):
        return _has_repeats(args[0])
    if name in OVERWRITING:
        return _writes_one_place_twice(sample)
    return False


def _has_repeats(tensor: torch.Tensor) -> bool:
    return len(set(tensor.flatten().tolist())) < tensor.numel()


def _writes_one_place_twice(sample: Sample) -> bool:
    """Which of two writes wins is unspecified, unless they accumulate."""
    if sample.operator == "scatter":
        _, dim, index = sample.args[:3]
        return index.dim() > 0 and bool((index.sort(dim).values.diff(dim=dim) == 0).any())
    if sample.operator == "put":
        target, index, _, accumulate = sample.args
        return not accumulate and _has_repeats(index % max(target.numel(), 1))
    return not sample.kwargs.get("accumulate") and _has_repeats(sample.tensors[1])


def _can_be_captured(sample: Sample) -> bool:
    """Whether the call runs, returns plain tensors and needs no input's values to be traced."""
    try:
        expression, inputs = call(sample)
    except NoLiteral:
        return False
    inputs = {name: x.clone(memory_format=torch.contiguous_format) for name, x in inputs.items()}
    with database.isolated():
        try:
            with _ValueWatch() as watch:
                outputs = tree_leaves(eval(expression, {**MODULES, **inputs}))
        except (RuntimeError, TypeError, ValueError, IndexError):  # invalid for this dtype
            return False
        plain = bool(outputs) and all(map(_is_plain, outputs))
        return plain and not (watch.may_read_values and _reads_values(expression, inputs))


class _ValueWatch(TorchDispatchMode):
    """Finds the few samples in doubt: tracing them all would double the time of a listing."""

    may_read_values = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        self.may_read_values |= not tags.isdisjoint(func.tags)
        return func(*args, **(kwargs or {}))


def _reads_values(expression: str, inputs: dict[str, torch.Tensor]) -> bool:
    with fake_tensor.FakeTensorMode() as mode:
        fakes = tree_map_only(torch.Tensor, mode.from_tensor, inputs)
        try:
            eval(expression, {**MODULES, **fakes})
        except (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException):
            return True
        except Exception:  # a fault of the tracer, which the test is there to report
            return False
    return False
