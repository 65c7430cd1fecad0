"""Branches and loops that stay in the graph."""

from orchestrator.generate.families.builder import TemplateBuilder
from orchestrator.generate.families.templates import table

# Of a square. A body may neither write to its operands nor return one.
BODY = (
    "({a + 1|a * b|a.t() + b|a.flip(0)|a.cumsum(0)|b.clone()|torch.zeros_like(a)|a - a.amax()"
    "|a.roll(1, 1)|torch.where(a > b, a, b)|a.clone().add_(b)|a @ b}).contiguous()"
)
TEST = "{a.sum() > 0|a[0, 0] < b[0, 0]|(a > b).any()|$b[]|$b[1]|a.shape[0] > 3}"
FORMS = table("""
torch.cond({test}, lambda a, b: {body}, lambda a, b: {body}, (a, b))
torch.cond({test}, lambda a: {body}, lambda a: {body}, (a{|.t()| * 2},))
c = torch.cond({test}, lambda: ({body}, b + 1), lambda: (a * 2, {body})); c[0] - c[1]
c = a * 2; d = torch.cond({test}, lambda a: {body}, lambda a: {body}, (c,)); c.add_(1); c * d
torch.cond({test}, lambda: torch.cond(b.sum() > 0, lambda: {body}, lambda: {body}), lambda: {body})
torch.while_loop(lambda i, a: i < {0|1|2}, lambda i, a: (i + 1, {body}), (torch.tensor(0),
  a))[{0|1}]
torch.while_loop(lambda i, a, b: i < {0|1|2}, lambda i, a, b: (i + 1, {body}, a.clone()),
  ($k2[], a, {b|a.clone()|b * 2}))[{1|2}]
c = a * 2; d = torch.while_loop(lambda i, a: i < {0|1}, lambda i, a: (i + 1, {body}), ($k2[],
  c))[1];
  d + c
""")


def write(builder: TemplateBuilder) -> None:
    forms = [form.replace("{body}", BODY).replace("{test}", TEST) for form in FORMS]
    size = builder.sizes["A"]
    x, y = (builder.add_input(builder.tensor([size, size], "float32")) for _ in "xy")
    builder.lines.append(f"a, b = {x}, {y}")
    builder.output(builder.write(forms))
