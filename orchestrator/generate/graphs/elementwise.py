"""Rules for operators that work element by element, with broadcasting and type promotion.

A form that some compiler always gets wrong is drawn rarely, or it would mask most graphs.
"""

import math

from orchestrator.generate.builder import Value
from orchestrator.generate.graphs.graph import (
    FLOAT,
    NARROW_INTEGERS,
    NUMBERS,
    OTHER_FLOATS,
    WIDE_INTEGERS,
    Graph,
    Rules,
)

# Each is continuous, and at most two more than its argument in magnitude.
ACTIVATIONS = (
    *("torch.tanh({})", "torch.sigmoid({})", "torch.erf({})", "torch.atan({})", "torch.asinh({})"),
    *("torch.sin({})", "torch.cos({})", "F.gelu({})", "F.silu({})", "F.mish({})", "F.elu({})"),
    *("F.hardswish({})", "F.hardsigmoid({})", "F.softsign({})", "F.softplus({})", "F.relu6({})"),
    *("F.leaky_relu({})", "F.logsigmoid({})", "F.tanhshrink({})", "F.celu({})", "F.hardtanh({})"),
    *('F.gelu({}, approximate="tanh")', "F.leaky_relu({}, 0.3)", "F.leaky_relu({}, -0.5)"),
    *("F.elu({}, alpha=0.5)", "F.celu({}, alpha=1.5)", "F.softplus({}, beta=2.0)"),
    *("F.softshrink({}, 0.25)", "F.hardtanh({}, -0.5, 1.5)", "F.dropout({}, 0.5, training=False)"),
)
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


def activation(g: Graph) -> None:
    x = g.operand()
    g.add(g.one_of(*ACTIVATIONS).format(x), x.bound + 2)


def piecewise_linear(g: Graph) -> None:
    x = g.operand(NUMBERS, least_rank=0)
    low, high = (-0.5, 1.25) if x.dtype == "float32" and g.chance(0.7) else (-1, 2)
    expression = g.one_of(
        f"torch.relu({x})", f"torch.relu({x})", f"{x}.abs()", f"-{x}", f"{x}.clamp({low}, {high})"
    )
    if g.chance(0.3 if x.dtype == "float32" else 0.05):
        expression = f"{x}.clamp({g.one_of(f'min={low}', f'max={high}')})"
    g.move(expression, x, fill=high)


def exponential_or_power(g: Graph) -> None:
    x = g.operand(bound=3)
    expression = g.one_of("torch.exp({})", "torch.expm1({})", "torch.sinh({})", "torch.cosh({})")
    expression = g.one_of(expression, expression, "{} ** 2", "{} ** 3", "2 ** {}")
    g.add(f"F.selu({x})" if g.chance(0.05) else expression.format(x), 27)


def on_positive(g: Graph) -> None:
    x = _away_from_zero(g, g.operand())
    function = g.one_of("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal")
    power = g.one_of(0.5, -0.5, -1, -2, 0.75, 1, 0)
    g.add(f"torch.{function}({x})" if g.chance(0.7) else f"{x} ** {power}", x.bound + 4)


def on_unit_interval(g: Graph) -> None:
    x = g.operand()
    inner = g.add(f"{x}.clamp(-0.75, 0.75)", 0.75, x.exact)
    g.add(f"torch.{g.one_of('asin', 'acos', 'atanh', 'tan')}({inner})", math.pi)


def arithmetic(g: Graph) -> None:
    x = g.operand(NUMBERS, least_rank=0)
    y = g.broadcastable(x, g.one_of(*NUMBERS) if g.chance(0.12) else None)
    if g.chance(0.4):
        x, y = y, x
    if g.chance(0.03):
        function, alpha = g.one_of("add", "sub", "rsub"), g.one_of(2, -3)
        g.add(f"torch.{function}({x}, {y}, alpha={alpha})", 3 * (x.bound + y.bound))
    elif g.chance(0.35):
        g.add(f"{x} * {y}", x.bound * y.bound)
    else:
        g.add(f"{x} {g.one_of('+', '+', '-')} {y}", x.bound + y.bound)


def scalar_arithmetic(g: Graph) -> None:
    x = g.operand(NUMBERS, least_rank=0)
    scalar = g.one_of(2, -1, 3, 1) if g.chance(0.6) else g.one_of(0.5, -1.5, 2.5)
    form = g.one_of("{0} + {1}", "{0} - {1}", "{1} - {0}", "{0} * {1}", "{0} / {1}")
    g.add(form.format(x, scalar), 3 * x.bound + 3)


def extremum(g: Graph) -> None:
    x = g.operand(NUMBERS)
    y = g.broadcastable(x)
    function = g.one_of("maximum", "minimum", "maximum", "minimum", "clamp")
    g.move(f"torch.{function}({x}, {y})", x, y)


def quotient(g: Graph) -> None:
    x = g.operand(NUMBERS)
    y = _away_from_zero(g, g.broadcastable(x))
    if x.dtype == "float32" and g.chance(0.2):
        g.add(f"torch.atan2({x}, {y})", math.pi)
    else:
        g.add(f"{x} / {y}", 2 * x.bound)


def lerp_or_addcmul(g: Graph) -> None:
    x = g.operand(bound=6)
    y, z = g.broadcastable(x), g.broadcastable(x)
    expression = g.one_of(f"torch.lerp({x}, {y}, 0.25)", f"torch.addcmul({x}, {y}, {z}, value=0.5)")
    if g.chance(0.1):
        expression = f"torch.logaddexp({x}, {y})"
    g.add(expression, x.bound + y.bound * (1 + z.bound) + 1)


def rounding(g: Graph) -> None:
    x = g.operand(exact=True)
    function = g.one_of("floor", "ceil", "round", "trunc", "sign")
    g.add(f"torch.{function}({x})", x.bound + 1, exact=True)


def floor_division(g: Graph) -> None:
    x = g.operand(WIDE_INTEGERS + FLOAT, exact=True)
    # A float is divided only by a power of two, which leaves no noise to round the wrong way.
    divisor = g.one_of(2, -2, 0.5) if x.dtype == "float32" else g.one_of(2, 3, -3, 4)
    expression = g.one_of(f"{x} // {divisor}", f"{x} % {divisor}", f"torch.fmod({x}, {divisor})")
    if g.chance(0.1):
        expression = f'torch.div({x}, {divisor}, rounding_mode="trunc")'
    g.add(expression, 2 * x.bound + 4)


def comparison(g: Graph) -> None:
    _compare(g, g.operand(NUMBERS + NARROW_INTEGERS, exact=True))


def logic(g: Graph) -> None:
    x = g.operand(("bool", *WIDE_INTEGERS, *NARROW_INTEGERS))
    y = g.broadcastable(x)
    expression = g.one_of(
        *(f"{x} & {y}", f"{x} | {y}", f"{x} ^ {y}", f"~{x}", f"torch.logical_not({x})"),
        f"torch.logical_{g.one_of('and', 'or', 'xor')}({x}, {y})",
    )
    bits = 255 if x.dtype == "uint8" else 2 * max(x.bound, y.bound) + 1
    g.add(expression, 1 if x.dtype == "bool" else bits)


def where_or_masked_fill(g: Graph) -> None:
    x = g.operand(NUMBERS)
    mask = (
        g.broadcastable(x, "bool") if g.chance(0.6) else _compare(g, g.broadcastable(x, exact=True))
    )
    if g.chance(0.5):
        y = g.broadcastable(x)
        g.move(f"torch.where({mask}, {x}, {y})", x, y)
    else:
        form = g.one_of("{0}.masked_fill({1}, {2})", "torch.where({1}, {0}, {2})")
        g.move(form.format(x, mask, g.one_of(0, -2, 3)), x, fill=3)


def cast(g: Graph) -> None:
    x = g.operand((*WIDE_INTEGERS, *FLOAT, "bool", *NARROW_INTEGERS, *OTHER_FLOATS), exact=True)
    # float16 and uint8 are no targets: compilers may skip the one's rounding, and the other is
    # undefined for a negative float.
    targets = ("float32", "float32", "float32", "int64", "int32", "int8", "bool", "float64")
    target = g.one_of(*(dtype for dtype in targets if dtype != x.dtype))
    g.add(f"{x}.to(torch.{target})", max(x.bound, 1), exact=x.dtype != "float64")


def other_precision(g: Graph) -> None:
    x = g.operand(OTHER_FLOATS, exact=True, bound=4)
    y = g.broadcastable(x, exact=True)
    expression = g.one_of(
        *(f"{x} + {y}", f"{x} * {y}", f"{x} * 0.3", f"torch.sigmoid({x})", f"torch.tanh({x})"),
        *(f"torch.exp({x})", f"F.gelu({x})", f"{x}.softmax(-1)", f"{x}.abs().mean(-1)"),
    )
    g.add(expression, 160)


def _away_from_zero(g: Graph, x: Value) -> Value:
    magnitude = g.move(f"{x}.abs()", x)
    return g.add(f"{magnitude} + {0.5 if x.dtype == 'float32' else 1}", x.bound + 1)


def _compare(g: Graph, x: Value) -> Value:
    fraction = x.dtype == "float32" or g.chance(0.15)
    scalar = g.one_of(0, 1, 0.5) if fraction else g.one_of(0, 1, 3)
    other = g.broadcastable(x, exact=True) if g.chance(0.4) else scalar
    return g.add(f"{x} {g.one_of(*COMPARISONS)} {other}", 1)


RULES: Rules = {
    activation: 10,
    piecewise_linear: 5,
    exponential_or_power: 2,
    on_positive: 1.5,
    on_unit_interval: 0.5,
    arithmetic: 9,
    scalar_arithmetic: 4,
    extremum: 2,
    quotient: 1.5,
    lerp_or_addcmul: 1,
    rounding: 1,
    floor_division: 1,
    comparison: 1,
    logic: 1,
    where_or_masked_fill: 2.5,
    cast: 2,
    other_precision: 0.7,
}
