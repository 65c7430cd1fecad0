"""Narrow integers and booleans through casts and reductions, at sizes with a vector tail."""

from __future__ import annotations

from dataclasses import dataclass

from orchestrator.hunting import dtypes
from orchestrator.hunting.draft import Draft, Shape
from orchestrator.hunting.templates import fill, table

NARROW = ("int8", "int8", "uint8", "uint8", "int16", "bool", "bool", "int32", "int64")
ANY_TYPE = table("""
{x} {&|^} {y}
{x}.bitwise_or({y})
~{x}
torch.{maximum|minimum}({x}, {y})
torch.where({x} {>|==|!=} {y}, {x}, {y})
{x}.masked_fill({y} == 0, 1)
{x}.{flip(-1)|flip(0)|roll(3, -1)}
F.pad({x}, {[1, -1]|[-2, 2]}, value={0|1})
torch.cat([{x}[..., :1], {y}[..., 1:]], -1)
""")
# These wrap around. In 32 and 64 bits that is undefined in C++, so they get small values.
ARITHMETIC = table("""
{x} {+|*} {y}
{x} {+|*|-} {1|3|100}
{x} - {y}
{x}.{neg|abs|sign|square|relu}()
{x} {//|%} {2|3|7}
torch.{fmod({x}, 3)|div({x}, 3, rounding_mode="trunc")}
{x} {//|%} (({y} & 7) + 1)
{x} {<<|>>} {1|3|({y} & 3)}
{x}.clamp({1, 100|min=2|max=5|5, 2})
{x} ** {2|3}
torch.add({x}, {y}, alpha={2|3})
""")
LOGIC = ["{x} {+|*} {y}", "torch.logical_{and|or|xor}({x}, {y})", "{x}.logical_not()"]
TESTS = ["{x} {<|<=|>|>=|==|!=} {{y}|{y}|0|1|100}", "torch.logical_{and|or|xor}({x}, {y})"]
REDUCTIONS = table("""
{x}.{amax|amin|sum|any|all}({dim}{|, keepdim=True})
{x}.{max|min|sum|any|all|count_nonzero}()
{x}.{max|min}({dim}){.values|.indices}
{x}.sum({dim}, dtype=torch.{int8|uint8|int16|bool|int64})
{x}.cumsum({dim}{||, dtype=torch.int16|, dtype=torch.uint8})
{x}.{cummax|cummin}({dim}).values
{x}.aminmax(dim={dim})[{0|1}]
{x}.prod({dim}, dtype=torch.{int8|uint8|bool})
{x}.to(torch.{int8|uint8|int16}).{argmax|argmin}({{dim}|})
{x}.sort(dim={dim}, stable=True, descending={True|False})[{0|1}]
{x}.{float|double}().{amax|amin}({dim})
{x}.to(torch.{int8|uint8}).{float|half|bfloat16}().{amax|amin}({dim})
""")


@dataclass(frozen=True)
class Value:
    name: str
    dtype: str


def _source(draft: Draft, shape: Shape, dtype: str) -> Value:
    values = dtypes.small(dtype)
    if dtype == "bool":
        values = draft.one([values, "[False] * 20 + [True]", "[True] * 20 + [False]", "[True]"])
    elif dtype not in ("int32", "int64"):
        least, most = dtypes.limits(dtype)
        # Values far from zero show what an unused lane or a wrong start adds.
        one_sided = [f"range({most - 60}, {most})", f"range({least + 2}, {least + 60})"]
        values = draft.one([values, dtypes.extreme(dtype), *one_sided])
    return Value(draft.input(draft.strided(shape, dtype, values)), dtype)


def _step(draft: Draft, x: Value, values: list[Value], shape: Shape) -> Value:
    kind = draft.one(["cast", "cast", "test", "any", "arithmetic", "arithmetic"])
    if kind == "cast":
        dtype = draft.dtype(NARROW)
        return Value(draft.let(f"{x.name}.to(torch.{dtype})"), dtype)
    arithmetic = LOGIC if x.dtype == "bool" else ARITHMETIC
    forms = {"test": TESTS, "any": ANY_TYPE, "arithmetic": arithmetic}[kind]
    if x.dtype in ("int32", "int64"):
        forms = [form for form in forms if not any(word in form for word in ("*", "square", "<<"))]
    form = draft.form([form for form in forms if shape[-1] > 2 or "pad" not in form])
    y = x
    if "{y}" in form:
        alike = [value for value in values if value.dtype == x.dtype]
        y = draft.one([*alike, None]) or _source(draft, shape, x.dtype)
    name = draft.let(fill(draft, form, x=x.name, y=y.name))
    return Value(name, "bool" if kind == "test" else x.dtype)


def write(draft: Draft) -> None:
    leading = draft.one([(), (), (2,), (3,), (17,), (33,), (2, 9)])
    shape = (*leading, draft.length())
    values = [_source(draft, shape, draft.dtype(NARROW))]
    for _ in draft.choices.steps(1, 4):
        values.append(_step(draft, values[-1], values, shape))
        if draft.one_in(3):
            draft.outputs.append(_reduced(draft, values[-1]))
    last = values[-1]
    draft.outputs.append(last.name if draft.one_in(3) else _reduced(draft, last))


def _reduced(draft: Draft, x: Value) -> str:
    return draft.let(fill(draft, draft.form(REDUCTIONS), x=x.name, dim=draft.one([0, -1, -1])))
