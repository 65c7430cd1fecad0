"""Rules that change the shape or the order of a tensor, of any dtype."""

from orchestrator.generate.graphs.graph import ANY, NUMBERS, Graph, Rules


def reshape(g: Graph) -> None:
    x = g.operand(ANY)
    sides, rest = [], x.elements
    for _ in range(g.between(1, 3)):
        sides.append(g.one_of(*(side for side in range(1, 10) if rest % side == 0)))
        rest //= sides[-1]
    sides.insert(g.between(0, len(sides)), g.one_of(rest, -1))
    g.move(f"{x}.reshape({sides})", x)


def flatten(g: Graph) -> None:
    x = g.operand(ANY, least_rank=2)
    first, last = sorted(g.random.sample(range(x.rank), 2))
    g.move(f"{x}.flatten({g.maybe_negative(first, x.rank)}, {g.maybe_negative(last, x.rank)})", x)


def permute(g: Graph) -> None:
    x = g.operand(ANY, least_rank=2)
    order = [g.maybe_negative(dim, x.rank, 0.15) for dim in g.random.sample(range(x.rank), x.rank)]
    pair = f"{order[0]}, {order[1]}"
    method = g.one_of(f"permute({order})", f"transpose({pair})", f"movedim({pair})")
    g.move(f"{x}.{method}", x)


def squeeze(g: Graph) -> None:
    x = g.operand(ANY, least_rank=0)
    if x.rank >= 4 or (1 in x.shape and g.chance(0.7)):
        dim = x.shape.index(1) if 1 in x.shape and g.chance(0.8) else g.dim(x)
        g.move(f"{x}.squeeze({g.one_of(str(dim), str(dim), '')})", x)
    else:
        g.move(f"{x}.unsqueeze({g.between(-x.rank - 1, x.rank)})", x)


def expand(g: Graph) -> None:
    x = g.operand(ANY)
    sides = [g.between(2, 3) if side == 1 else g.one_of(side, -1) for side in x.shape]
    leading = [2] if 1 not in x.shape or g.chance(0.2) else []
    g.move(f"{x}.expand({leading + sides})", x)


def repeat(g: Graph) -> None:
    x = g.operand(ANY)
    if g.chance(0.3):
        g.move(f"{x}.repeat_interleave({g.between(2, 3)}, dim={g.dim(x)})", x)
    else:
        counts = [g.one_of(1, 1, 2) for _ in range(x.rank + g.chance(0.2))]
        g.move(f"{x}.{g.one_of('repeat', 'tile')}({counts})", x)


def flip_or_roll(g: Graph) -> None:
    x = g.operand(ANY)
    dims = [g.maybe_negative(dim, x.rank) for dim in g.random.sample(range(x.rank), min(x.rank, 2))]
    dims = dims if g.chance(0.25) else dims[:1]
    shifts = [g.one_of(1, 2, -1, -3) for _ in dims]
    method = g.one_of(f"flip({dims})", f"flip({dims})", f"roll({shifts}, {dims})")
    g.move(f"{x}.{method}" if g.chance(0.9) else f"{x}.roll({shifts[0]})", x)


def concatenate(g: Graph) -> None:
    x = g.operand(ANY)
    dim = g.dim(x)
    shape = list(x.shape)
    stacks = g.chance(0.25)
    if not stacks:
        shape[dim] = g.between(1, 4)
    parts = [x, g.input(tuple(shape), x.dtype), x][: g.between(2, 3)]
    g.random.shuffle(parts)
    names = ", ".join(map(str, parts))
    g.move(f"torch.{'stack' if stacks else 'cat'}([{names}], dim={dim})", *parts)


def split(g: Graph) -> None:
    x = g.operand(ANY)
    dim = g.dim(x)
    side = x.shape[dim]
    first = g.between(1, side)
    sizes = [size for size in (first, side - first) if size]
    method = g.one_of(f"split({first}", f"split({sizes}", f"chunk({g.between(2, 3)}")
    g.move(f"{x}.{method}, dim={dim})[{g.one_of(0, -1)}]", x)


def pad(g: Graph) -> None:
    x = g.operand(NUMBERS)
    amounts = [g.between(0, 2) for _ in range(2 * g.between(1, min(x.rank, 3)))]
    if x.shape[-1] > 1 and g.chance(0.05):
        amounts[g.between(0, 1)] = -1
    g.move(f"F.pad({x}, {amounts}{g.optional(f'value={g.one_of(-1, 2)}', 0.4)})", x, fill=2)


def pad_with_edges(g: Graph) -> None:
    dims = g.between(1, 2)
    x = g.operand_of_rank(dims + 2)
    sides = x.shape[::-1][:dims]
    amounts = [g.between(0, min(side - 1, 2)) for side in sides for _ in range(2)]
    g.move(f'F.pad({x}, {amounts}, mode="{g.one_of("reflect", "replicate", "circular")}")', x)


def triangle(g: Graph) -> None:
    x = g.operand(NUMBERS, least_rank=2)
    g.move(f"{x}.{g.one_of('tril', 'triu')}({g.one_of(0, 0, 1, -1)})", x)


def diagonal(g: Graph) -> None:
    x = g.operand(NUMBERS, least_rank=2)
    rows, columns = g.random.sample(range(x.rank), 2)
    offset = g.between(max(-1, 1 - x.shape[rows]), min(1, x.shape[columns] - 1))
    g.move(f"{x}.diagonal({offset}, {g.maybe_negative(rows, x.rank)}, {columns})", x)


def copy(g: Graph) -> None:
    x = g.operand(ANY)
    g.move(f"{x}.{g.one_of('clone()', 'contiguous()')}", x)


RULES: Rules = {
    reshape: 4,
    flatten: 1,
    permute: 5,
    squeeze: 2,
    expand: 1.5,
    repeat: 1.2,
    flip_or_roll: 2,
    concatenate: 3,
    split: 1.5,
    pad: 2,
    pad_with_edges: 0.7,
    triangle: 0.8,
    diagonal: 0.4,
    copy: 0.5,
}
