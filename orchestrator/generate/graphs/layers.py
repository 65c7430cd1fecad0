"""Rules for matrix products, convolutions, pooling and resizing. Weights are parameters."""

from orchestrator.generate.builder import T, Value
from orchestrator.generate.graphs.graph import Graph, Rules

WIDEST = 64  # a wider product would need a large weight, and add up too much noise


def linear(g: Graph) -> None:
    x = g.operand()
    features, width = x.shape[-1], g.between(1, 9)
    if features <= WIDEST:
        weight = g.weight((width, features), features)
        bias = g.optional(str(g.weight((width,))), 0.7)
        g.add(f"F.linear({x}, {weight}{bias})", _product_bound(x, weight, features))


def matmul(g: Graph) -> None:
    x = g.operand(bound=10)
    inner = x.shape[-1]
    batch = g.one_of(x.shape[:-2], x.shape[:-2], x.shape[1:-2], ())
    shape = (inner,) if g.chance(0.1) else (*batch, inner, g.between(1, 6))
    if inner <= WIDEST:
        y = g.weight(shape, inner) if g.chance(0.5) else g.input(shape)
        g.add(f"{x} @ {y}", _product_bound(x, y, inner))


def addmm(g: Graph) -> None:
    x = g.operand_of_rank(g.one_of(2, 2, 3))
    inner, width = x.shape[-1], g.between(1, 6)
    if inner <= WIDEST:
        weight, bias = g.weight((*x.shape[:-2], inner, width), inner), g.weight((width,))
        factors = g.optional("beta=0.5", 0.05) + g.optional("alpha=-0.5", 0.05)
        function = "addmm" if x.rank == 2 else "baddbmm"
        expression = f"torch.{function}({bias}, {x}, {weight}{factors})"
        g.add(expression, _product_bound(x, weight, inner))


def attention(g: Graph) -> None:
    """Spelled out, so that Inductor's patterns find and fuse it."""
    query = g.operand(least_rank=3, bound=4)
    *batch, _, width = query.shape
    length = g.between(2, 5)
    if width > 9:
        return
    key, value = g.input((*batch, length, width)), g.input((*batch, length, g.between(2, 5)))
    turned = g.move(f"{key}.transpose(-2, -1)", key)
    scores = g.add(f"{query} @ {turned}", query.bound * key.bound * width)
    scaled = g.add(f"{scores} {g.one_of('* 0.25', '/ 3.0')}", scores.bound / 3)
    weights = g.add(f"{scaled}.softmax(-1)", 1)
    g.add(f"{weights} @ {value}", value.bound)


def convolution(g: Graph) -> None:
    dims = g.one_of(1, 2, 2, 2)
    x = g.operand_of_rank(dims + 2)
    channels = x.shape[1]
    if channels > WIDEST:
        return
    groups = _groups(g, channels)
    padding, dilation = _per_dim(g, dims, 0, 0, 1, 2), _per_dim(g, dims, 1, 1, 1, 2)
    kernel = [
        g.between(1, min(3, (side + 2 * pad - 1) // gap + 1))
        for side, pad, gap in zip(x.shape[2:], padding, dilation, strict=True)
    ]
    fan_in, outputs = channels // groups * kernel[0] * kernel[-1], groups * g.between(1, 3)
    weight = g.weight((outputs, channels // groups, *kernel), fan_in)
    bias = g.weight((outputs,)) if g.chance(0.7) else None
    window = f"stride={_per_dim(g, dims, 1, 1, 2)}, padding={padding}, dilation={dilation}"
    if g.chance(0.1):
        window = 'padding="same"'
    expression = f"F.conv{dims}d({x}, {weight}, {bias}, {window}, groups={groups})"
    g.add(expression, _product_bound(x, weight, fan_in))


def transposed_convolution(g: Graph) -> None:
    dims = g.one_of(1, 2, 2)
    x = g.operand_of_rank(dims + 2)
    channels = x.shape[1]
    if channels > WIDEST:
        return
    groups, width = _groups(g, channels), g.between(1, 2)
    kernel, stride = _per_dim(g, dims, 1, 2, 3), _per_dim(g, dims, 1, 2)
    fan_in = channels // groups * kernel[0] * kernel[-1]
    weight = g.weight((channels, width, *kernel), fan_in)
    bias = g.weight((width * groups,)) if g.chance(0.7) else None
    window = f"stride={stride}, padding={[g.between(0, (side - 1) // 2) for side in kernel]}"
    window += g.optional(f"output_padding={[step - 1 for step in stride]}") + g.optional(
        "dilation=2"
    )
    expression = f"F.conv_transpose{dims}d({x}, {weight}, {bias}, {window}, groups={groups})"
    g.add(expression, _product_bound(x, weight, fan_in))


def max_pool(g: Graph) -> None:
    x, window = _pooling(g)
    g.move(f"F.max_pool{x.rank - 2}d({x}, {window})", x)


def average_pool(g: Graph) -> None:
    x, window = _pooling(g)
    window += g.optional("count_include_pad=False", 0.4)
    if x.rank == 4:
        window += g.optional("divisor_override=3", 0.08)
    g.add(f"F.avg_pool{x.rank - 2}d({x}, {window})", 3 * x.bound)


def adaptive_pool(g: Graph) -> None:
    x = g.operand_of_rank(4)
    size = [g.between(1, min(side, 4)) for side in x.shape[2:]] if g.chance(0.6) else [1, 1]
    g.add(f"F.adaptive_avg_pool2d({x}, {size})", x.bound)


def resize(g: Graph) -> None:
    x = g.operand_of_rank(4)
    if g.chance(0.4):
        # At other ratios, rounding decides which neighbour is the nearest.
        factors = _per_dim(g, 2, 1.0, 2.0, 2.0)
        g.move(f'F.interpolate({x}, scale_factor={factors}, mode="nearest")', x)
    else:
        size = f"size={_per_dim(g, 2, 2, 3, 5, 8)}" if g.chance(0.7) else "scale_factor=2.0"
        corners = g.optional("align_corners=True", 0.4)
        g.add(f'F.interpolate({x}, {size}, mode="bilinear"{corners})', x.bound)


def pixel_shuffle(g: Graph) -> None:
    x = g.operand_of_rank(4)
    if x.shape[1] % 4 == 0:
        g.move(f"F.pixel_shuffle({x}, 2)", x)
    elif x.shape[2] % 2 == x.shape[3] % 2 == 0:
        g.move(f"F.pixel_unshuffle({x}, 2)", x)


def glu_or_prelu(g: Graph) -> None:
    x = g.operand(least_rank=2)
    dim = g.dim(x)
    if x.shape[dim] % 2 == 0:
        g.add(f"F.glu({x}, {dim})", x.bound)
    else:
        g.add(f"F.prelu({x}, {g.weight((g.one_of(1, x.shape[1]),))})", x.bound)


def _product_bound(x: Value, y: Value, terms: int) -> float:
    return x.bound * y.bound * terms + 1


def _per_dim(g: Graph, dims: int, *choices: T) -> list[T]:
    return [g.one_of(*choices) for _ in range(dims)]


def _groups(g: Graph, channels: int) -> int:
    divisors = [count for count in range(1, channels + 1) if channels % count == 0]
    return g.one_of(*divisors) if g.chance(0.4) else 1


def _pooling(g: Graph) -> tuple[Value, str]:
    x = g.operand_of_rank(g.one_of(3, 4, 4, 4))
    kernel = [g.between(min(side, 2), min(side, 3)) for side in x.shape[2:]]
    window = f"{kernel}" + g.optional(f"stride={_per_dim(g, len(kernel), 1, 2)}", 0.9)
    window += g.optional(f"padding={[g.between(0, side // 2) for side in kernel]}", 0.4)
    return x, window + g.optional("ceil_mode=True")


RULES: Rules = {
    linear: 4,
    matmul: 2.5,
    addmm: 1,
    attention: 0.5,
    convolution: 4,
    transposed_convolution: 1,
    max_pool: 1.5,
    average_pool: 1.5,
    adaptive_pool: 0.7,
    resize: 1.2,
    pixel_shuffle: 0.7,
    glu_or_prelu: 1,
}
