"""Python's own semantics, which a tracer has to imitate: containers, numbers, scopes, errors."""

import re

from orchestrator.generate.families.builder import TemplateBuilder
from orchestrator.generate.families.templates import table

HEADER = "import collections\nimport functools\nimport itertools\nimport math\nimport operator"
# Each leaves in `r` plain data, which is returned as it is.
EXPRESSIONS = table("""
r = {round({2.5|-0.5|25, -1|2.675, 2})|divmod({-7|7.5}, {2|-2})|pow(3, {-1|2}, 7)|int({"11",
  2|-2.9})}
r = {max|min}({[1, 1.0, True]|[0.0, -0.0]|[], default=4|[-3, 3, 2], key=abs|"ab", "b"|(1, 2), (1,)})
r = sum({[0.5, 1]|[[1], [2]], []|[True, True]|range(4), start=2|(i for i in (1, 2)), 0.5})
r = sorted({[3, -3, 1, -1]|(True, 0, 1, 0.0)|{2: 0, -2: 1}}, key={abs|None}, reverse={True|False})
r = list({zip([1, 2, 3], "ab")|enumerate("ab", {1|-1})|reversed(range(1, 8, 3))|filter(None, [0,
  2])})
r = list(range({10|9, 0, -2|-3, 3})[{::-1|1::2|-2:|5:1:-2|99:}])
r = list(itertools.{accumulate([1, 2, 3], initial={0|5})|islice(range(9), 1, None, 3)|pairwise([1,
  2, 3])})
r = list(itertools.{product([1, 2], repeat={0|2})|zip_longest([1], [2, 3],
  fillvalue=0)|compress("ab", [0, 1])})
r = [(k, list(g)) for k, g in itertools.groupby([1, -1, 2, 1], {None|abs|bool})]
r = {"%5.1f" % 2.25|format(7, "03b")|str((1,))|repr([1.0, None])|"a,b".rsplit(",", 1)}
r = [{1|1.0|True} in {(1,)|[1.0]}, {[1, 2] < [1, 2, 0]|(1, 2) == [1,
  2]|nan in [nan]|[nan] == [nan]}]
r = [isinstance({True|1|x.shape|x.shape[0]|x.dtype}, {int|tuple|(float, bool)}), callable({len|x})]
r = {x.shape[::-1]|x.shape + (1,)|x.shape * 2|x.shape[:0].numel()|x.stride()|x[1:].storage_offset()}
r = [x{|.t()|[:1]|[:, :1]|.expand(2, 2, 3)}.{is_contiguous()|stride()|_is_view()|dim_order()}]
r = [x.{contiguous()|float()|to(x.dtype)|view(2, 3)|detach()|flatten(0, 0)|add_(0)} is x]
""")
CONTAINERS = {
    "[3, 1, 2]": table("""
c.{append(4)|insert({-9|1|9}, 5)|extend(c)|reverse()|sort(reverse=True)|sort(key=lambda v: v % 2)}
c {+= c|*= 2|+= (7,)|= c + [0]|= c[:]}
c[{1:|:0|-1:|5:|:}] = {[8, 9]|c|range(2)|reversed(c)}
del c[{::2|:1|5:}]
log.append({c.count(1)|c[::-1]|len(c)|c == alias|c is alias|c.copy()})
log.append([c.append(0) or v for v in c[:2]])
it = iter(c); c.append(6); log.append(list(it))
it = {enumerate(c)|map(abs, c)|zip(c, c)|(v for v in c)|reversed(c)}; c[:1] = [9];
  log.append(list(it))
"""),
    "{dict|collections.OrderedDict|collections.Counter}({1: 2, 0: 3})": table("""
c[{1|True|1.0|2|(1,)}] = {5|0}
log.append(c.{pop(1, None)|setdefault({0|4}, 6)|get({False|7})|copy() == c})
c.update({{0: 7}|{5: 1, 1: 1}|c.copy()})
c[1] = c.pop(1, 0)
view = c.{keys|values|items}(); c[8] = 1; log.append(list(view))
log.append(list({reversed(c)|c.items()|{**c, 1: 0}.items()|dict.fromkeys(c, 1)}))
c[9] = 1; log.append(c.popitem())
"""),
    "collections.deque([1, 2, 3], {None|3|4})": table("""
c.{append(4)|appendleft(5)|extend([6, 7])|extendleft([8, 9])|rotate({1|-1|5})|reverse()}
c {+= [1, 2]|*= 2|= c.copy()}
log.append({c[-1]|len(c)|c.maxlen|list(reversed(c))|c.count(1)})
c[{0|-1}] = 0
"""),
}
BLOCKS = re.split(
    "\n\n",
    """\
def f():
    try:
        {return 1|raise KeyError(2)|log.append([][0])|log.append(1 // 0)|log.append(int("x"))}
    except {LookupError|(KeyError, ArithmeticError)|ValueError} as error:
        log.append(type(error).__name__)
    except Exception:
        return 3
    else:
        log.append(4)
    finally:
        {log.append(5)|x.add_(1)}
r = f()

def numbers():
    try:
        log.append((yield 1))
        yield from {[2, 3]|range(2)}
    finally:
        log.append("closed")
g = numbers()
r = [next(g), {g.send(5)|next(g)|list(g)|2 in g|any(g)|list(zip(g, [0]))}, {next(g, 9)|list(g)}]
g.close()

fs = [{lambda: i|lambda i=i: i|functools.partial(abs, i)} for i in range(3)]
def f(a, b=[], *c, d=2, **e):
    b.append(a)
    return [list(b), c, d, list(e)]
r = [[g() for g in fs], f(1), f({2|2, [0], 3|a=4, z=1, y=2|*[1], **dict(d=5)})]

r = []
for i in {range(4)|[]|(3, 1)}:
    if i == {1|9}:
        {break|continue}
    x = x + i
    r.append(i)
else:
    r.append(-1)

a = x * 1
b = {a|a[0]|a.data|a.detach()}
{a += 1|a = a + 1|a.data = a + 1|a[0], a[1] = a[1].clone(), a[0].clone()|b *= 2}
x = a + b
r = a is b

with torch.{no_grad()|enable_grad()|autocast("cpu", torch.bfloat16)}:
    x = x @ x.t()
    r = [torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), str(x.dtype)]""",
)


def write(builder: TemplateBuilder) -> None:
    builder.pack_kind = None  # a graph break would spread to the others
    builder.header.append(HEADER)
    builder.lines.append(f"x, log = {builder.add_input(builder.tensor([2, 3], 'float32'))}, []")
    kind = builder.trait("expressions", "containers", "blocks")
    if kind == "containers":
        start = builder.one_of(*CONTAINERS)
        # A tracer rebuilds a container that it made, and replays its changes to one that it met.
        if builder.trait("", "attribute"):
            builder.attributes.append(f"self.held = {builder.fill([start])}")
            builder.lines.append("c = alias = self.held")
        else:
            builder.lines.append(f"c = alias = {builder.fill([start])}")
    for _ in range(1 if kind == "blocks" else builder.between(2, 4)):
        if kind == "containers":
            builder.lines += builder.fill(CONTAINERS[start]).split("; ")
        else:
            builder.lines.append(builder.fill(BLOCKS if kind == "blocks" else EXPRESSIONS).strip())
            builder.lines.append("log.append(r)")
    if kind == "containers":
        builder.lines.append("log.append([list(c), list(alias)])")
    builder.outputs += ["x + 1", "log"]
