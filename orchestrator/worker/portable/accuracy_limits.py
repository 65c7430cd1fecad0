"""Measure a compiled model against its float model, and hold it to limits."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

if TYPE_CHECKING or __package__:
    from orchestrator.worker.portable.case import Call, Case, seed_all
else:
    from case import Call, Case, seed_all

DEEPEST_NESTING = 8
FIGURE_OF = {"min_sqnr": "sqnr", "min_agreement": "agreement", "min_score": "score"}

Pair = tuple[str, torch.Tensor, Any]  # an output's name, the float model's value and the other's


class Figure(NamedTuple):
    value: float
    text: str
    samples: int


@dataclass
class Figures:
    found: dict[str, Figure] = field(default_factory=dict)
    lacking: dict[str, str] = field(default_factory=dict)  # why a figure cannot be had

    def broken(self, limits: Mapping[str, float]) -> dict[str, str]:
        """What to say of each limit that is not met. NaN meets none."""
        held = ((key, limit, self.found[FIGURE_OF[key]]) for key, limit in limits.items())
        return {
            key: f"{figure.text}, and the limit is {limit:g}"
            for key, limit, figure in held
            if not figure.value >= limit
        }


class Unmeasurable(Exception):
    pass


@dataclass
class Power:
    """Sums of squares, for a signal-to-quantization-noise ratio."""

    signal: float = 0.0
    noise: float = 0.0

    def add(self, expected: torch.Tensor, actual: Any) -> None:
        if not _fits(expected, actual):
            self.noise = math.inf
            return
        wide = torch.cdouble if expected.is_complex() else torch.double
        x, y = expected.to("cpu", wide), actual.to("cpu", wide)
        # An infinity, as in masked logits, is no signal, and no noise where both sides have it.
        self.signal += float(x[x.isfinite()].abs().square().sum())
        noise = float((x - y)[x != y].abs().square().sum())
        self.noise += math.inf if math.isnan(noise) else noise

    @property
    def decibels(self) -> float:
        if not self.noise:
            return math.inf
        ratio = self.signal / self.noise
        return 10 * math.log10(ratio) if ratio > 0 else -math.inf


def outputs_of(case: Case, function: Callable[..., Any], calls: list[Call]) -> list[Any]:
    """Copies, since a call may change its inputs, or overwrite what the last one returned."""
    outputs = []
    for index, call in enumerate(calls):
        call = copy.deepcopy(call)
        seed_all(index)
        with case.casting():
            output = call.on(function)
        outputs.append(pytree.tree_map(_copied, output))
    return outputs


def measure(case: Case, expected: list[Any], actual: list[Any]) -> Figures:
    """Each is a list with the output of every call."""
    figures, pairs = Figures(), list(paired(expected, actual))
    for name, how in (("sqnr", sqnr), ("agreement", agreement)):
        try:
            figures.found[name] = how(pairs)
        except Unmeasurable as reason:
            figures.lacking[name] = str(reason)
    try:
        figures.found |= _scores(case, expected, actual)
    except Unmeasurable as reason:
        figures.lacking["score"] = str(reason)
    return figures


def assert_limits(
    case: Case, eager: Any, compiled: Any, runs: int = 1, flat: bool = False, **limits: float
) -> None:
    """`flat`: the compiled model gives a list, whatever the model returns."""
    calls = case.evaluation(runs)
    expected, actual = outputs_of(case, eager, calls), outputs_of(case, compiled, calls)
    if flat:
        actual = [
            pytree.tree_structure(x).unflatten(y) for x, y in zip(expected, actual, strict=True)
        ]
    for key, text in measure(case, expected, actual).broken(limits).items():
        raise AssertionError(f"check of {key}: {text}")


def paired(expected: list[Any], actual: list[Any]) -> Iterator[Pair]:
    for wanted, got in zip(expected, actual, strict=True):
        others = dict(_tensors(got))
        for path, x in _tensors(wanted):
            yield f"output {'.'.join(map(str, path)) or 0}", x, others.get(path)


def sqnr(pairs: list[Pair]) -> Figure:
    """Of the worst output, so that a large one does not hide a small one."""
    powers: dict[str, Power] = {}
    for name, expected, actual in pairs:
        if expected.is_floating_point() or expected.is_complex():
            _refuse_nan(name, expected)
            powers.setdefault(name, Power()).add(expected, actual)
    if not any(power.signal for power in powers.values()):
        raise Unmeasurable("the float model has no floating-point output other than zeros")
    name = min(powers, key=lambda name: powers[name].decibels)
    value = powers[name].decibels
    text = f"{value:.1f} dB" if value != -math.inf else "NaN, or nothing like the float model's,"
    return Figure(value, f"{text} in {name}", sum(pair[0] == name for pair in pairs))


def agreement(pairs: list[Pair]) -> Figure:
    """Of the logits if an output has that name, and else of the worst output that has answers."""
    tallies: dict[str, list[bool]] = {}
    for name, expected, actual in [x for x in pairs if x[0] == "output logits"] or pairs:
        if agreeing := _agreeing(name, expected, actual):
            tallies.setdefault(name, []).extend(agreeing)
    if not tallies:
        raise Unmeasurable("no output has integer answers, or unequal scores along its last axis")
    name = min(tallies, key=lambda name: sum(tallies[name]) / len(tallies[name]))
    equal, count = sum(tallies[name]), len(tallies[name])
    text = f"{equal} of {count} top-1 answers in {name} are the float model's"
    return Figure(equal / count, text, count)


def _agreeing(name: str, expected: torch.Tensor, actual: Any) -> list[bool]:
    if expected.is_complex():
        return []
    if not _fits(expected, actual):
        return [False] * len(_agreeing(name, expected, expected))
    expected, actual = expected.cpu(), actual.cpu()
    if not expected.is_floating_point():
        return (expected == actual).flatten().tolist()
    _refuse_nan(name, expected)
    if expected.dim() == 4 and expected.shape[2:] == (1, 1):
        expected, actual = expected.flatten(1), actual.flatten(1)
    if expected.dim() == 0 or expected.shape[-1] < 2:
        return []
    best, actual = expected.amax(-1), actual.double()
    # Any of the float model's equal best is right. A row of equal scores has no answer.
    chosen = expected.gather(-1, actual.argmax(-1, keepdim=True)).squeeze(-1)
    agrees = (chosen == best) & (actual.amax(-1) > actual.amin(-1))
    return agrees[best > expected.amin(-1)].tolist()


def _scores(case: Case, expected: list[Any], actual: list[Any]) -> dict[str, Figure]:
    if not hasattr(case.definitions, "get_score"):
        raise Unmeasurable("the case defines no get_score(outputs)")
    try:
        before = case.score(copy.deepcopy(expected))
    except Exception as error:
        raise Unmeasurable(f"get_score() fails on the float model's outputs: {error!r}") from error
    if not math.isfinite(before):
        raise Unmeasurable(f"get_score() gives {before} for the float model's outputs")
    try:
        score = case.score(copy.deepcopy(actual))
        text = f"the score is {score:.4g}"
    except Exception as error:
        score, text = math.nan, f"get_score() raises {error!r:.200}"
    return {
        "score": Figure(score, f"{text}, the float model's {before:.4g}", len(actual)),
        "float_score": Figure(before, "", len(actual)),
    }


def _refuse_nan(name: str, expected: torch.Tensor) -> None:
    if expected.isnan().any():
        raise Unmeasurable(f"the float model's {name} has NaN")


def _fits(expected: torch.Tensor, actual: Any) -> bool:
    return isinstance(actual, torch.Tensor) and actual.shape == expected.shape


def _copied(leaf: Any) -> Any:
    return leaf.detach().clone() if isinstance(leaf, torch.Tensor) else copy.deepcopy(leaf)


def _tensors(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, torch.Tensor]]:
    if isinstance(value, torch.Tensor) and value.is_nested:
        value = value.unbind()
    if isinstance(value, torch.Tensor):
        yield path, value.dequantize() if value.is_quantized else value.to_dense()
    elif isinstance(value, float):
        yield path, torch.tensor(value, dtype=torch.double)
    elif len(path) < DEEPEST_NESTING and not isinstance(value, type | torch.nn.Module):
        parts = dict(enumerate(value)) if isinstance(value, list | tuple) else value
        if not isinstance(parts, Mapping):
            names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
            parts = {name: getattr(value, name, None) for name in names}
        for key, part in parts.items():
            yield from _tensors(part, (*path, key))
