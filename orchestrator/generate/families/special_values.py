"""NaN, infinities, signed zeros, and values at which a formula overflows or cancels."""

from orchestrator.generate.families.builder import TemplateBuilder
from orchestrator.generate.families.calls import layers, pointwise, reductions

POINTWISE = [*pointwise.FUNCTIONS, *pointwise.ACTIVATIONS]
# Sums of these are the same in any order, unlike sums of large finite values.
VALUES = {
    "nan": "[nan, -2.0, -1.0, 0.0, 0.5, 1.0, 2.0, 3.0]",
    "infinite": "[inf, -inf, -inf, -1.0, 0.0, 1.0, 2.0]",
    "masked": "[-inf] * 6 + [1.0]",
    "zeros": "[0.0, -0.0, 0.0, -0.0, 1.0, -1.0]",
}
FINITE = {
    "large": "[-6e4, -1024.0, -100.0, -89.0, -20.0, 20.0, 89.0, 100.0, 1024.0, 6e4]",
    "huge": "[-(2.0**100), -(2.0**65), 2.0**24 + 2, 2.0**31, 2.0**65, 2.0**100]",
    "tiny": "[-(2.0**-100), -(2.0**-30), 2.0**-14, 2.0**-30, 2.0**-70, 2.0**-100]",
    "halves": "[-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, 8388609.0]",
}
COMBINING = [
    *reductions.REDUCTIONS,
    *layers.LOSSES,
    *layers.NORMS,
    *(form for form in layers.POOLING if "_pool" in form),
    *(form for form in layers.PRODUCTS if "beta" in form),
]


def write(builder: TemplateBuilder) -> None:
    builder.shared_dtype = builder.float_dtype
    kind = builder.trait(*VALUES, *VALUES, *FINITE)
    builder.float_values = {**VALUES, **FINITE}[kind]
    for _ in range(builder.between(1, 3)):
        forms = POINTWISE if kind in FINITE or builder.chance(1 / 2) else COMBINING
        builder.outputs.append(builder.write(forms))
