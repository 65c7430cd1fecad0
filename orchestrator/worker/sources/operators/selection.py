"""Turns the options into operators and dtypes."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.worker.sources._options import strings, unknown
from orchestrator.worker.sources.operators import database
from orchestrator.worker.sources.operators.exclusions import reason_to_leave_out

# Everyday operators get a second dtype by default: one where promotion, sign or width matters.
SECOND_DTYPES = {
    "int64": (
        "div.floor_rounding div.trunc_rounding remainder true_divide sigmoid lt clamp_min gather"
        " cumprod"
    ),
    "int32": "add cumsum floor_divide fmod sum sqrt round arange masked_fill rsub mm tril prod",
    "int16": "mul minimum float",
    "int8": "abs neg sign matmul bitwise_right_shift constant_pad_nd nn.functional.relu amax sum",
    "uint8": "amin argmax any sub max.reduction_no_dim bitwise_not clamp_max flip",
    "bool": "add sum mul maximum cat bitwise_not bitwise_xor where ge all",
    "float16": (
        "mean softmax var addmm div.no_rounding_mode nn.functional.gelu nn.functional.layer_norm"
        " nn.functional.conv2d nn.functional.avg_pool2d add sigmoid rsqrt clamp cat"
    ),
    "bfloat16": (
        "mul bmm log_softmax tanh nn.functional.linear nn.functional.silu sum exp sub"
        " nn.functional.rms_norm"
    ),
    "float64": "erf pow nn.functional.elu",
}

# These run only when an option asks for them. Each is another spelling of an operator that runs
# by default, a composition of such operators, or one more member of a family that is covered.
ON_REQUEST = (
    "H mH __r[adm]*__ __ror__ __rsub__ __rxor__ addmm.decomposed atleast_[13]d column_stack"
    " [dh]split [dh]stack fliplr flipud conj* resolve_* real isreal positive ravel *_as unsafe_*"
    " alias_copy as_strided_copy diagonal_copy expand_copy narrow_copy permute_copy squeeze_copy"
    " split_with_sizes_copy t_copy transpose_copy unbind_copy unfold_copy unsqueeze_copy max.binary"
    " min.binary meshgrid.variadic_tensors trapz vdot *.unbiased round.decimals_0 cholesky lu"
    " lu_solve pinverse linalg.*_ex linalg.cross linalg.diagonal *.subgradients_at_zero masked.*"
    " signal.windows.[bcegn]* fft.*2 fft.hfftn mvlgamma.*_[35] polygamma.*_[034] special.shifted_*"
    " special.chebyshev_polynomial_[uvw] special.*bessel_[ijky]1 special.polygamma.*"
    " nn.functional.max_unpool*.grad nn.functional.upsample_* nn.functional.softmin.with_dtype"
    " nn.functional.pad.replicate_negative nn.functional.linear_cross_entropy*"
)

# ATen operators that OpInfo reaches only under another name.
REACHED_THROUGH = {
    "convolution*": "nn.functional.conv*",
    "max_pool2d_with_indices": "nn.functional.max_pool2d",
    "max_pool3d_with_indices": "nn.functional.max_pool3d",
    "upsample_nearest?d": "nn.functional.interpolate.nearest",
    "upsample_bilinear2d": "nn.functional.interpolate.bilinear",
    "upsample_bicubic2d": "nn.functional.interpolate.bicubic",
    "reflection_pad?d": "nn.functional.pad.reflect",
    "replication_pad?d": "nn.functional.pad.replicate",
    "index": "__getitem__",
    "to_copy": "to",
}


def operator_names(
    operators: Sequence[str] | None, exclude: Sequence[str], operator_list: str | None
) -> list[str]:
    names = {name for name in database.operators() if reason_to_leave_out(name) is None}
    if operators is not None:
        names = {name for glob in strings("operators", operators) for name in _fair_matches(glob)}
    if operator_list is not None:
        names &= _reaching(_read_operator_list(operator_list))
    elif operators is None:
        names -= {name for glob in ON_REQUEST.split() for name in names if fnmatchcase(name, glob)}
    for glob in strings("exclude", exclude):
        names -= set(_matches("exclude", glob))
    return sorted(names)


def dtype_names(operator: str, chosen: list[str] | None) -> list[str]:
    supported = [dtype for dtype in database.DTYPES if database.supports(operator, dtype)]
    if chosen is None:
        second = [dtype for dtype, names in SECOND_DTYPES.items() if operator in names.split()]
        chosen = supported[:1] + second
    return [dtype for dtype in supported if dtype in chosen]


def _matches(option: str, glob: str) -> list[str]:
    """A name also stands for its variants: `div` for `div.floor_rounding`."""
    known = database.operators()
    names = [name for name, info in known.items() if fnmatchcase(name, glob) or info.name == glob]
    if not names:
        qualified = [name for name in known if name.endswith(f".{glob}")]
        raise ValueError(f"{option}: {unknown('operator', glob, qualified or known)}")
    return names


def _fair_matches(glob: str) -> list[str]:
    names = _matches("operators", glob)
    fair = [name for name in names if reason_to_leave_out(name) is None]
    if not fair:
        raise ValueError(f'operators: "{names[0]}" is left out: {reason_to_leave_out(names[0])}')
    return fair


def _read_operator_list(path: str) -> set[str]:
    """The base names in a torchgen backend YAML: `add` for `add_.Tensor`."""
    import yaml  # type: ignore[import-untyped, unused-ignore]

    try:
        content = yaml.safe_load(Path(path).read_text(encoding="utf-8"))
    except (OSError, TypeError, yaml.YAMLError) as error:
        raise ValueError(f"operator_list: cannot read {path}: {error}") from error
    sections = content if isinstance(content, dict) else {}
    names = {
        name.partition(".")[0].strip("_")
        for key in ("supported", "autograd", "full_codegen")
        for name in strings(f"operator_list: {path}: {key}", sections.get(key) or [])
    }
    if not names:
        raise ValueError(f"operator_list: {path} has no supported, autograd or full_codegen names")
    return names


def _reaching(aten_names: set[str]) -> set[str]:
    globs = [
        glob
        for aten_glob, glob in REACHED_THROUGH.items()
        if any(fnmatchcase(name, aten_glob) for name in aten_names)
    ]
    return {
        name
        for name, info in database.operators().items()
        if info.name.removeprefix("nn.functional.").replace(".", "_").strip("_") in aten_names
        or info.aten_name in aten_names
        or any(fnmatchcase(name, glob) for glob in globs)
    }
