"""Writes through views, with copies and scatters between them. All in exact arithmetic."""

from __future__ import annotations

from collections.abc import Callable

from orchestrator.generate import tensors
from orchestrator.generate.builder import Shape, Value
from orchestrator.generate.families.builder import TemplateBuilder
from orchestrator.generate.families.templates import table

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


def _source(builder: TemplateBuilder, shape: Shape, dtype: str) -> Value:
    kind = builder.trait("", "", "", "", "buffer", "strided")
    tensor = (builder.strided_tensor if kind == "strided" else builder.tensor)(shape, dtype)
    name = builder.add_buffer(tensor) if kind == "buffer" else builder.add_input(tensor)
    builder.values.append(Value(name, shape, dtype, contiguous=kind != "strided"))
    return builder.values[-1]


def _view(builder: TemplateBuilder, x: Value, as_input: bool = False) -> None:
    form, shape = builder.one_of(*_views(x))
    name = (builder.add_input if as_input else builder.assign)(f"{x}{form}")
    builder.values.append(Value(name, shape, x.dtype, base=x.storage))


def _copy(builder: TemplateBuilder, x: Value) -> None:
    name = builder.assign(_filled(builder, COPIES, x))
    builder.values.append(Value(name, x.shape, x.dtype))


def _write_into(builder: TemplateBuilder, x: Value) -> None:
    builder.lines.append(_filled(builder, WRITES, x))


def _filled(builder: TemplateBuilder, forms: list[str], x: Value) -> str:
    def other() -> str:
        y = builder.reuse(lambda y: y.shape == x.shape) or _source(builder, x.shape, x.dtype)
        # To read the memory that the same operator writes is undefined.
        return f"{y}.clone()" if forms is WRITES and y.storage == x.storage else y.name

    def order() -> str:
        # Two operators that share their indices may be fused, or taken for one.
        indices = tensors.each_index_once(x.shape[0])
        same = (name for name, given in builder.inputs.items() if given == indices)
        return next(same, None) or builder.add_input(indices)

    return builder.fill(forms, x=x, y=other, order=order)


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
    if x.contiguous:
        views += [(".view(-1)", (x.elements,)), (f".view({list(shape[::-1])})", shape[::-1])]
        views += [(f".as_strided([{first}], [1])", (first,))]
    return views


def write(builder: TemplateBuilder) -> None:
    dtype = builder.dtype(["float32", "float32", "float32", "int64", "int32", "float64"])
    rows = builder.one_of(2, 3, 4, 4, 8, 17)
    shape = builder.one_of((rows, rows), (rows, rows), (rows, rows + 1), (rows,))
    x = _source(builder, shape, dtype)
    if x.name in builder.inputs and builder.trait(*[""] * 9, "aliased_inputs"):
        _view(builder, x, as_input=True)
        builder.pack_kind = None  # aliased inputs change how the whole graph is called
    steps: list[Callable[[TemplateBuilder, Value], None]]
    steps = [_view, _copy, _copy, _write_into, _write_into]
    for _ in range(builder.between(3, 8)):
        builder.one_of(*steps)(builder, builder.one_of(*builder.values))
    made = [value.name for value in builder.values if value.name.startswith("v")]
    # Not all: a value that is returned must be stored, which hides the bugs of fusing it.
    builder.outputs += [name for name in made if builder.chance(0.75)]
    builder.outputs.append(f"{builder.values[-1]} + 1")
