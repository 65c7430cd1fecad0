"""Writes through views, with copies and scatters between them. All in exact arithmetic."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from orchestrator.hunting.draft import Draft, Shape
from orchestrator.hunting.templates import fill, table

COPIES = table("""
{x}.clone()
{x} {+ 1|* 2|- 3}
{x} {+ 0|* 1|- 0}
{x}.{neg|abs|relu}()
{x}.{flip(0)|flip(-1)|roll(1, 0)|roll(-1, -1)}
{x}.cumsum({0|-1}, dtype={x}.dtype)
{x} {+|-} {y}
torch.{maximum|minimum}({x}, {y})
torch.where({x} > 0, {x}, {y})
torch.{cat([{x}])|cat([{x}[:1], {y}[1:]])|stack([{x}, {y}])[{0|1}]}
torch.{zeros_like({x})|ones_like({x})|full_like({x}, 3)}
torch.slice_scatter({x}, {y}{, 0|, -1, 0, 99|[1:], 0, 1|[::2], 0, step=2}).clone()
torch.slice_scatter({x}, {y}{, 0|, -1, 0, 99|[1:], 0, 1|[::2], 0, step=2})
torch.select_scatter({x}, {y}[{0|-1}], 0, {0|-1})
{x}.index_put([{order}], {y}, accumulate={True|False})
{x}.index_{add|copy}(0, {order}, {y})
{x}[{order}]
{x}.to({x}.dtype, copy=True)
{x}.repeat([1] * {x}.dim())
F.pad({x}, {[0, 0]|[1, -1]|[-1, 1]})
{x}.double().to({x}.dtype).clone()
""")
WRITES = table("""
{x}.{add_|sub_}({y})
{x}.copy_({y})
{x}.copy_({y})
{x}[{...|:|0:}] = {y}
{x}[{0|-1}] = {y}[{0|-1}]
{x}[1:] = {y}[:-1]
{x}.{add_(1)|mul_(2)|mul_(-1)|neg_()|abs_()|relu_()|clamp_(-1, 2)}
{x}.{zero_()|fill_(5)|fill_({y}.amax())}
{x}.add_({y}.sum({0|-1}, keepdim=True, dtype={x}.dtype))
{x}.masked_fill_({y} > 0, 7)
{x}[{y} > 0] = 6
{x}[{order}] {=|+=} {y}
{x}[{order}[:1]] = {9|{y}[:1]}
{x}.index_{add_|copy_}(0, {order}, {y})
{x}.index_fill_(0, {order}[:1], 8)
{x}.index_put_([{order}], {y}, accumulate={True|False})
{x}.scatter{_|_add_}(0, {order}.view([-1] + [1] * ({x}.dim() - 1)).expand_as({x}), {y})
{x}.cumsum_({0|-1})
{x}.copy_({x}.{flip(0)|flip(-1)|roll(1, 0)})
{x}.add_({x}.{flip(0)|flip(-1)|roll(1, -1)|amax(0, keepdim=True)})
torch._foreach_{add_([{x}], [{y}])|mul_([{x}], 2)|copy_([{x}], [{y}])|zero_([{x}])}
""")


@dataclass(frozen=True)
class Value:
    name: str
    shape: Shape
    memory: str  # the name of the value that owns it
    packed: bool = False  # known to be contiguous


class Writer:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.dtype = draft.dtype(["float32", "float32", "float32", "int64", "int32", "float64"])
        self.values: list[Value] = []
        self.orders: dict[int, str] = {}

    def source(self, shape: Shape) -> Value:
        draft = self.draft
        kind = draft.trait("", "", "", "", "buffer", "strided")
        data = (draft.strided if kind == "strided" else draft.data)(shape, self.dtype)
        name = draft.weight(data, trained=False) if kind == "buffer" else draft.input(data)
        self.values.append(Value(name, shape, name, packed=kind != "strided"))
        return self.values[-1]

    def alias(self, x: Value) -> None:
        """One more input, in the memory of another."""
        form, shape = self.draft.one(_views(x))
        self.values.append(Value(self.draft.input(x.name + form), shape, x.memory))

    def view(self) -> None:
        x = self.draft.one(self.values)
        form, shape = self.draft.one(_views(x))
        self.values.append(Value(self.draft.let(x.name + form), shape, x.memory))

    def copy(self) -> None:
        x = self.draft.one(self.values)
        name = self.draft.let(self.filled(self.draft.form(COPIES), x, writes=False))
        self.values.append(Value(name, x.shape, name))

    def write(self) -> None:
        x = self.draft.one(self.values)
        self.draft.do(self.filled(self.draft.form(WRITES), x, writes=True))

    def filled(self, form: str, x: Value, writes: bool) -> str:
        names = {"x": x.name}
        if "{y}" in form:
            alike = [value for value in self.values if value.shape == x.shape]
            y = self.draft.one([*alike, *alike, None]) or self.source(x.shape)
            # To read the memory that the same operator writes is undefined.
            names["y"] = f"{y.name}.clone()" if writes and y.memory == x.memory else y.name
        if "{order}" in form:
            names["order"] = self.order(x.shape[0])
        return fill(self.draft, form, **names)

    def order(self, length: int) -> str:
        """Each index once, so that no place is written twice."""
        if length not in self.orders:
            self.orders[length] = self.draft.input(f"torch.arange({length}).roll(1)")
        return self.orders[length]


def _views(x: Value) -> list[tuple[str, Shape]]:
    first, *rest = shape = x.shape
    views = [(form, shape) for form in ("[:]", ".detach()", f".view({list(shape)})", "[None][0]")]
    if first > 1:
        views += [("[1:]", (first - 1, *rest)), ("[:-1]", (first - 1, *rest))]
        views += [(form, ((first + 1) // 2, *rest)) for form in ("[::2]", ".chunk(2)[0]")]
        views += [(f".split([1, {first - 1}])[1]", (first - 1, *rest))]
    if len(shape) == 2:
        views += [(".t()", shape[::-1])] * 3 + [(".diagonal()", (min(shape),))]
        views += [(form, shape[1:]) for form in ("[0]", "[-1]", ".unbind()[0]")]
        views += [("[:, 0]", (first,)), ("[:, -1]", (first,)), ("[:, :1]", (first, 1))]
    else:
        views += [("[None]", (1, first)), (".unfold(0, 1, 1)", (first, 1))]
    if x.packed:
        views += [(".view(-1)", (prod(shape),)), (f".view({list(shape[::-1])})", shape[::-1])]
        views += [(f".as_strided([{first}], [1])", (first,))]
    return views


def write(draft: Draft) -> None:
    writer = Writer(draft)
    rows = draft.one([2, 3, 4, 4, 8, 17])
    x = writer.source(draft.one([(rows, rows), (rows, rows), (rows, rows + 1), (rows,)]))
    if x.name in draft.inputs and draft.trait(*[""] * 9, "aliased_inputs"):
        writer.alias(x)
        draft.company = None  # they change how the whole graph is called
    returned = draft.choices.between(0, 255) | draft.choices.between(0, 255)
    for _ in draft.choices.steps(3, 8):
        draft.one([writer.view, writer.copy, writer.copy, writer.write, writer.write])()
    made = [value.name for value in writer.values if value.name.startswith("v")]
    # A value that is returned must be stored, which hides the bugs of fusing it.
    draft.outputs += [name for i, name in enumerate(made) if returned >> i % 8 & 1]
    draft.outputs.append(f"{writer.values[-1].name} + 1")
