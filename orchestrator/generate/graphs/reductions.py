"""Rules that reduce, scan or normalise along dimensions."""

import math

from orchestrator.generate.builder import Value
from orchestrator.generate.graphs.graph import NUMBERS, WIDE_INTEGERS, Graph, Rules


def sum_over(g: Graph) -> None:
    x = g.operand((*NUMBERS, "bool"), bound=10)
    arguments, count = _reduced_dims(g, x)
    g.add(f"{x}.sum({arguments})", x.bound * count)


def mean(g: Graph) -> None:
    x = g.operand()
    g.add(f"{x}.mean({_reduced_dims(g, x)[0]})", x.bound)


def variance(g: Graph) -> None:
    x = g.operand(bound=6)
    arguments, count = _reduced_dims(g, x)
    correction = g.one_of(0, 1, 1, 2) if count > 2 else 0
    arguments = ", ".join(filter(None, [arguments, f"correction={correction}"]))
    g.add(f"{x}.var({arguments})", 3 * x.bound**2)


def vector_norm(g: Graph) -> None:
    x = g.operand(bound=10)
    dim = g.dim(x)
    arguments = f"ord={g.one_of(1, 2, 2, 3)}, dim={dim}{g.optional('keepdim=True', 0.5)}"
    g.add(f"torch.linalg.vector_norm({x}, {arguments})", x.bound * x.shape[dim])


def max_or_min(g: Graph) -> None:
    x = g.operand(NUMBERS)
    if g.chance(0.2):
        g.move(f"{x}.{g.one_of('max', 'min')}()", x)
    else:
        g.move(f"{x}.max({g.dim(x)}{g.optional('keepdim=True', 0.5)}).values", x)


def argmax_or_argmin(g: Graph) -> None:
    """Among ties, torch promises the first."""
    x = g.operand(NUMBERS, exact=True)
    dim = g.dim(x)
    function = g.one_of("argmax", "argmin")
    g.add(f"{x}.{function}({dim}{g.optional('keepdim=True', 0.5)})", x.shape[dim])


def topk(g: Graph) -> None:
    x = g.operand()
    dim = g.dim(x)
    count = g.between(1, min(4, x.shape[dim]))
    g.move(f"{x}.topk({count}, dim={dim}{g.optional('largest=False', 0.3)}).values", x)


def any_or_all(g: Graph) -> None:
    x = g.operand(("bool", *WIDE_INTEGERS))
    g.add(f"{x}.{g.one_of('any', 'all')}({g.dim(x)}{g.optional('keepdim=True', 0.5)})", 1)


def cumsum(g: Graph) -> None:
    x = g.operand(NUMBERS, bound=10)
    dim = g.dim(x)
    g.add(f"{x}.cumsum({dim})", x.bound * x.shape[dim])


def softmax(g: Graph) -> None:
    x = g.operand(bound=15)
    dim = g.dim(x)
    if g.chance(0.7):
        g.add(f"{x}.softmax({dim})", 1)
    else:
        g.add(f"{x}.log_softmax({dim})", 2 * x.bound + x.shape[dim].bit_length())


def layer_norm(g: Graph) -> None:
    x = g.operand(bound=10)
    shape = x.shape[-2:] if g.chance(0.25) else x.shape[-1:]
    if g.chance(0.2):
        call = f"F.rms_norm({x}, {shape}, {g.weight(shape)}"
    else:
        call = f"F.layer_norm({x}, {shape}{_affine(g, shape)}"
    g.add(f"{call}, {_epsilon(g)})", math.sqrt(math.prod(shape)) + 1)


def group_norm(g: Graph) -> None:
    x = g.operand(least_rank=3, bound=10)
    channels = x.shape[1]
    per_sample = x.elements // x.shape[0]
    counts = [n for n in range(1, channels + 1) if channels % n == 0 and per_sample > n]
    if counts:
        arguments = f"{g.one_of(*counts)}{_affine(g, (channels,))}, {_epsilon(g)}"
        g.add(f"F.group_norm({x}, {arguments})", math.sqrt(per_sample) + 1)


def batch_norm(g: Graph) -> None:
    x = g.operand(least_rank=2)
    shape = (x.shape[1],)
    means, variances = (
        g.buffer(f"torch.rand({shape}) - 0.5", 0.5),
        g.buffer(f"torch.rand({shape}) + 1", 2),
    )
    arguments = f"{means}, {variances}{_affine(g, shape)}{g.optional('eps=0.1', 0.4)}"
    g.add(f"F.batch_norm({x}, {arguments})", x.bound + 1.5)


def _reduced_dims(g: Graph, x: Value) -> tuple[str, int]:
    """The arguments of a reduction, and how many elements go into each result."""
    if g.chance(0.1):
        return "", x.elements
    dims = g.random.sample(range(x.rank), 2 if x.rank > 2 and g.chance(0.35) else 1)
    spelled = [g.maybe_negative(dim, x.rank) for dim in dims]
    keep = g.optional("keepdim=True", 0.6)
    return f"dim={spelled}{keep}", math.prod(x.shape[dim] for dim in dims)


def _affine(g: Graph, shape: tuple[int, ...]) -> str:
    names = g.one_of(*[("weight", "bias")] * 6, ("weight",), ())
    return "".join(f", {name}={g.weight(shape)}" for name in names)


def _epsilon(g: Graph) -> str:
    # The default would magnify the noise in a constant row 300 times.
    return f"eps={g.one_of(0.05, 0.1, 0.5)}"


RULES: Rules = {
    sum_over: 2,
    mean: 2,
    variance: 0.8,
    vector_norm: 0.5,
    max_or_min: 1.2,
    argmax_or_argmin: 0.7,
    topk: 0.5,
    any_or_all: 0.4,
    cumsum: 1,
    softmax: 2.5,
    layer_norm: 1.5,
    group_norm: 0.8,
    batch_norm: 1.2,
}
