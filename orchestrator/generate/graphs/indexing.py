"""Rules that read or write a part of a tensor. No write hits one place twice."""

from orchestrator.generate import tensors
from orchestrator.generate.builder import Value
from orchestrator.generate.graphs.graph import ANY, NUMBERS, Graph, Rules


def take_slice(g: Graph) -> None:
    x = g.operand(ANY)
    dim = g.random.randrange(x.rank)
    g.move(f"{x}[{':, ' * dim}{_slice(g, x.shape[dim])}]", x)


def narrow(g: Graph) -> None:
    x = g.operand(ANY)
    dim = g.dim(x)
    side = x.shape[dim]
    start = g.between(0, side // 2)
    g.move(f"{x}.narrow({dim}, {g.maybe_negative(start, side)}, {g.between(1, side - start)})", x)


def select(g: Graph) -> None:
    x = g.operand(ANY, least_rank=2)
    dim = g.dim(x)
    index = g.maybe_negative(g.random.randrange(x.shape[dim]), x.shape[dim], 0.15)
    g.move(f"{x}.select({dim}, {index})", x)


def index_select(g: Graph) -> None:
    x = g.operand(NUMBERS)
    dim = g.dim(x)
    g.move(f"{x}.index_select({dim}, {_indices(g, x.shape[dim], (g.between(1, 5),))})", x)


def index_with_tensors(g: Graph) -> None:
    x = g.operand(NUMBERS)
    dims = g.random.sample(range(x.rank), 2 if x.rank > 1 and g.chance(0.3) else 1)
    shape = g.one_of((3,), (4,), (2, 2))
    parts = [
        str(_indices(g, side, shape, negative=g.chance(0.15))) if dim in dims else ":"
        for dim, side in enumerate(x.shape[: max(dims) + 1])
    ]
    g.move(f"{x}[{', '.join(parts)}]", x)


def gather(g: Graph) -> None:
    x = g.operand(NUMBERS)
    dim = g.dim(x)
    shape = [g.between(1, side) if g.chance(0.15) else side for side in x.shape]
    shape[dim] = g.between(1, 4)
    g.move(f"{x}.gather({dim}, {_indices(g, x.shape[dim], tuple(shape))})", x)


def embedding(g: Graph) -> None:
    rows = g.between(3, 9)
    table = g.weight((rows, g.between(2, 9)))
    tokens = _indices(g, rows, g.one_of((5,), (2, 3), (1, 4)))
    g.move(f"F.embedding({tokens}, {table}{g.optional('padding_idx=1')})", table)


def scatter(g: Graph) -> None:
    x = g.operand(NUMBERS)
    dim = g.dim(x)
    shape = list(x.shape)
    shape[dim] = 1
    index = _indices(g, x.shape[dim], tuple(shape))
    if g.chance(0.4):
        g.move(f"{x}.scatter({dim}, {index}, 2)", x, fill=2)
    else:
        source = g.input(tuple(shape), x.dtype)
        g.move(f"{x}.scatter({dim}, {index}, {source})", x, source)


def index_put(g: Graph) -> None:
    x = g.operand(NUMBERS)
    rows = g.random.sample(range(x.shape[0]), g.between(1, min(3, x.shape[0])))
    index = g.buffer(f"torch.tensor({rows})", x.shape[0])
    source = g.input((len(rows), *x.shape[1:]), x.dtype)
    accumulate = g.optional("accumulate=True", 0.3)
    g.add(f"{x}.index_put([{index}], {source}{accumulate})", x.bound + source.bound)


def slice_scatter(g: Graph) -> None:
    x = g.operand(NUMBERS)
    dim = g.dim(x)
    side = x.shape[dim]
    start, step = g.between(0, side // 2), g.one_of(1, 1, 2)
    end = g.between(start + 1, side)
    shape = list(x.shape)
    shape[dim] = len(range(start, end, step))
    source = g.input(tuple(shape), x.dtype)
    g.move(f"{x}.slice_scatter({source}, {dim}, {start}, {end}, {step})", x, source)


def _slice(g: Graph, side: int) -> str:
    start = g.between(0, side // 2)
    end = g.between(max(start + 1, side - 2), side)
    first = g.maybe_negative(start, side) if start else ""
    last = g.maybe_negative(end, side) if end < side else g.one_of("", "", str(side + 3))
    return f"{first}:{last}{g.one_of('', '', ':2', ':3')}"


def _indices(g: Graph, side: int, shape: tuple[int, ...], negative: bool = False) -> Value:
    return g.buffer(tensors.integers(shape, -side if negative else 0, side - 1), side)


RULES: Rules = {
    take_slice: 4,
    narrow: 0.7,
    select: 1.5,
    index_select: 1,
    index_with_tensors: 1.2,
    gather: 1,
    embedding: 0.5,
    scatter: 0.7,
    index_put: 0.2,
    slice_scatter: 0.7,
}
