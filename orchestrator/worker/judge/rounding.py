"""Run a model as a right compiler might: each rounding falls another way, and so does each tie."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.worker.judge import operator_rounding, precision, ties
from orchestrator.worker.judge.elements import underflow, wide
from orchestrator.worker.judge.modes import EagerMode
from orchestrator.worker.judge.operator_rounding import Rule
from orchestrator.worker.narrow_floats import FLOAT8, computable, is_float8, is_packed_float

# How far a value is moved, in units of its dtype's epsilon. Narrow types are computed in float32.
ONE_STEP, SEVERAL_STEPS, NARROW = 2.0, 4.0, 0.75
COMMON = 1 / 3  # the part of a move that a whole tensor shares, as from a rounded constant
SMALL_TENSOR = 256  # an approximation's absolute error shrinks with a tensor below 1 / this
FLOAT32_FRACTION_BITS = 23
# In quantization steps. A runtime may choose dynamic scales its own way, row by row.
STATIC_DITHER, DYNAMIC_DITHER = 0.25, 0.75
FLOAT8_TIE = 2**-10  # so near a tie, a cast that goes by way of float16 falls the other way
FLOAT8_SUMS = 2**-7  # the epsilon of a product of float8, which tensor cores add in few bits


class Rounding(EagerMode):
    """Without a seed it changes nothing, and only records the selections."""

    def __init__(self, seed: int | None) -> None:
        super().__init__()
        self.seed = seed
        self.chance = random.Random(seed)
        self.generators: dict[torch.device, torch.Generator] = {}
        self.selections: list[ties.Selection] = []
        self.precisions: set[str] = set()  # below float32, of its products and its casts

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        rule = operator_rounding.rule_of(func)
        if ties.selects(func):
            result, selection = ties.select(func, args, kwargs, self.seed)
            self.selections.append(selection)
            return result
        if self.seed is None:
            return func(*args, **kwargs)
        if rule.name in ("to_copy", "copy"):
            return self._cast(func, args, kwargs)
        if rule.name.startswith("quantize_per_"):
            return func(self._dithered(*args[:2]), *args[1:], **kwargs)
        args = self._with_coarse_factors(*rule.factors, args) if rule.factors else args
        operands = _floats((args, kwargs))
        if rule.exact or ("index_put" in rule.name and not any(args[3:4])):
            return func(*args, **kwargs)
        is_whole = rule.arithmetic or "rounding_mode" in kwargs
        if is_whole and not rule.written and _are_whole((args, kwargs)):
            result = func(*args, **kwargs)
            if _are_whole(result):
                return result
        root = math.sqrt(operator_rounding.terms(rule, func, args, kwargs, operands))
        unmoved = partial(func, *args, **kwargs)
        args, kwargs = self._operands(rule, args, kwargs, operands, root)
        spread = _spread_of_sum(func, args, kwargs) if rule.is_scattered_sum else None
        result = func(*args, **kwargs)
        if (share := _share_of_float8_step(rule, func, args, kwargs, operands)) < 1:
            result = _between(unmoved(), result, share)
        if spread is not None:
            result.copy_(result + spread * self._uniform(spread))
        for x in _floats(args[0] if result is None and rule.written else result):
            if rule.written or not any(torch._C._is_alias_of(x, y) for y in operands):
                x.copy_(self._result(rule, x, root))
        return result

    def input(self, x: torch.Tensor) -> torch.Tensor:
        """For a model whose operators are out of sight. Whole numbers may be counts or masks."""
        if not _is_float(x) or _are_whole(x):
            return x
        return self.moved(x.detach(), SEVERAL_STEPS).requires_grad_(x.requires_grad)

    def moved(self, x: torch.Tensor, steps: float, floor: float = 0.0) -> torch.Tensor:
        limits = torch.finfo(x.dtype)
        is_narrow = limits.bits < 32
        value = x.to(torch.promote_types(torch.float32, x.dtype) if x.is_complex() else x.dtype)
        value = value.float() if is_narrow and not x.is_complex() else value
        size = value.abs()
        reach = (size + floor) * (limits.eps * (NARROW if is_narrow else steps))
        if is_narrow:
            reach += size.sign() * underflow(x.dtype) * NARROW
        noise = self._uniform(value).add_(COMMON * self.chance.uniform(-1, 1))
        changed = torch.addcmul(value, reach, noise).to(x.dtype)
        # A mask of the lowest number must not overflow, nor an infinity turn into NaN.
        return changed.where(size < limits.max / 2, x)

    def _with_coarse_factors(self, kind: str, places: slice, args: Any) -> Any:
        def coarse(x: torch.Tensor) -> torch.Tensor:
            if not (
                name := x.dtype.to_real() == torch.float32 and precision.allowed(x.device, kind)
            ):
                return x
            self.precisions.add(name)
            made = x.clone()
            parts = torch.view_as_real(made) if made.is_complex() else made
            dropped = 2 ** (FLOAT32_FRACTION_BITS - precision.FRACTION_BITS[name]) - 1
            bits = parts.view(torch.int32)
            kept, after = ((y.view(torch.float32)) for y in (bits & ~dropped, (bits | dropped) + 1))
            # cuBLAS rounds. Triton cuts the bits off, which leans one way through all layers.
            lean = 1 if (self.seed or 0) % 2 else -1
            move = (after - kept) * (self._uniform(parts) + lean) / 2
            parts.add_(move.nan_to_num_(0, 0, 0).masked_fill_(kept == parts, 0))
            return made

        args = list(args)
        args[places] = _map_floats(coarse, args[places])
        return tuple(args)

    def _operands(
        self, rule: Rule, args: Any, kwargs: Any, operands: list[torch.Tensor], root: float
    ) -> tuple[Any, Any]:
        if rule.name in ("add", "sub", "rsub") and isinstance(args[1], float) and operands:
            # A compiler may round the constant to the tensor's dtype, or not.
            error = torch.finfo(operands[0].dtype).eps * self.chance.uniform(-1, 1)
            args = (args[0], args[1] * (1 if args[1].is_integer() else 1 + error), *args[2:])
        if not (rule.moves_operands or {"alpha", "rounding_mode"} & kwargs.keys()):
            return args, kwargs
        # In a product, to move one factor is as good as both, and the weights are many.
        largest = max(operands[-2:], key=torch.numel) if rule.is_product else None
        spared = largest if sum(x is not largest for x in operands[-2:]) else None
        adds_up = not rule.name.endswith(("softmax", "norm"))
        move = partial(self._operand, rule, max(SEVERAL_STEPS, root if adds_up else 0), spared)

        def given(key: int | str, value: Any) -> Any:
            return value if key in rule.written else _map_floats(move, value)

        return (
            tuple(given(*pair) for pair in enumerate(args)),
            {key: given(key, value) for key, value in kwargs.items()},
        )

    def _operand(self, rule: Rule, steps: float, spared: Any, x: torch.Tensor) -> torch.Tensor:
        # Batch norm updates its running statistics without saying so.
        if x is spared or ("batch_norm" in rule.name and x.dim() == 1):
            return x
        changed = self.moved(x, steps)
        if rule.pointwise and not x.is_complex():
            changed = changed.where(~_is_whole(x), x)
        return torch.empty_like(x).copy_(changed)

    def _result(self, rule: Rule, x: torch.Tensor, root: float) -> torch.Tensor:
        floor = 0.0
        if rule.approximated:
            typical = float(computable(x).abs().float().nan_to_num(0, 0).mean())
            floor = min(1.0, typical * (SMALL_TENSOR if x.element_size() > 2 else 1))
        is_one_step = rule.pointwise and (rule.arithmetic or rule.name == "div")
        changed = self.moved(x, ONE_STEP if is_one_step else max(SEVERAL_STEPS, root / 3), floor)
        return changed.clamp(-1, 1) if rule.within_one and not x.is_complex() else changed

    def _cast(self, func: Any, args: Any, kwargs: Any) -> Any:
        """A compiler may skip a cast that narrows, or round it twice. To float8, only the last."""
        result = func(*args, **kwargs)
        source = args[1] if func._schema.is_mutable else args[0]
        if len(_floats([source, result])) < 2 or result.element_size() >= source.element_size():
            return result
        if is_float8(result.dtype):
            self.precisions.add(FLOAT8)
            nearby = source.real.to(torch.promote_types(source.real.dtype, torch.float32))
            reach = max(FLOAT8_TIE, torch.finfo(source.dtype).eps / 2)
            return result.copy_(nearby * (1 + reach * self._uniform(nearby)))
        kept = result.to(source) == source
        return result.copy_(self.moved(result, ONE_STEP).where(~kept.to(result.device), result))

    def _dithered(self, x: torch.Tensor, scale: Any) -> torch.Tensor:
        if isinstance(scale, float):
            return x + self._uniform(x) * (scale * STATIC_DITHER)
        if torch.is_tensor(scale) and (scale.numel() == 1 or scale.dim() == x.dim()):
            return x + (self._uniform(x) * (scale * DYNAMIC_DITHER)).to(x.dtype)
        return x

    def _uniform(self, like: torch.Tensor) -> torch.Tensor:
        if like.device not in self.generators:
            generator = torch.Generator(like.device).manual_seed(self.seed or 0)
            self.generators[like.device] = generator
        return torch.empty_like(like).uniform_(-1, 1, generator=self.generators[like.device])


def _spread_of_sum(func: Any, args: Any, kwargs: Any) -> torch.Tensor | None:
    """How far a narrow sum moves if each of its terms is rounded into it, in any order."""
    floats = _floats(args)
    if len(floats) != 2 or floats[0].element_size() > 2 or kwargs.keys() - {"alpha"}:
        return None

    def summed(change: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        return func(*_map_floats(lambda x: change(x.to(torch.float32, copy=True)), args))

    steps = (summed(torch.ones_like) - 2).clamp(min=0)
    partial_sum = torch.maximum(summed(torch.square).sqrt(), summed(lambda x: x).abs())
    return (steps.sqrt() * partial_sum * (torch.finfo(floats[0].dtype).eps / 3)).nan_to_num(0, 0)


def _share_of_float8_step(
    rule: Rule, func: Any, args: Any, kwargs: Any, operands: list[torch.Tensor]
) -> float:
    """A float8 operand moves by a whole step or not at all, which is more than its sums do."""
    steps = [torch.finfo(x.dtype).eps for x in operands if is_float8(x.dtype)]
    if not steps or rule.written or not rule.moves_operands:
        return 1
    named = dict(zip((x.name for x in func._schema.arguments), args, strict=False)) | kwargs
    return 1 if named.get("use_fast_accum") else FLOAT8_SUMS / max(steps)


def _between(start: Any, end: Any, share: float) -> Any:
    def one(x: Any, y: Any) -> Any:
        if not _is_float(x):
            return x
        return x.copy_(wide(x) + ((wide(y) - wide(x)) * share).nan_to_num(0, 0, 0))

    return pytree.tree_map(one, start, end)


def _is_float(x: Any) -> bool:
    is_plain = type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided
    has_values = is_plain and x.numel() > 0 and not (x.is_meta or x.is_nested or x._is_zerotensor())
    return has_values and (x.is_floating_point() or x.is_complex()) and not is_packed_float(x.dtype)


def _floats(value: Any) -> list[torch.Tensor]:
    return list(filter(_is_float, pytree.tree_leaves(value)))


def _map_floats(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    return pytree.tree_map(lambda x: change(x) if _is_float(x) else x, value)


def _is_whole(x: torch.Tensor) -> torch.Tensor:
    value = computable(x)
    return (value == value.round()) & (value.abs() <= 1 / torch.finfo(x.dtype).eps)


def _are_whole(value: Any) -> bool:
    def is_whole(x: Any) -> bool:
        if not _is_float(x):
            return not isinstance(x, complex) and (not isinstance(x, float) or x.is_integer())
        # One element settles it as a rule, and a weight has millions.
        parts = x[(0,) * x.dim()], x
        return not x.is_complex() and all(bool(_is_whole(part).all()) for part in parts)

    return all(map(is_whole, pytree.tree_leaves(value)))
