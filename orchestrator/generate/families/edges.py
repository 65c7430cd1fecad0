"""Axes of no element or of one, and tensors with no axis."""

from orchestrator.generate.families.arguments import FORMS
from orchestrator.generate.families.builder import TemplateBuilder
from orchestrator.generate.families.templates import table

ANY_SIZE = table("""
$t[A,L].{sum|any|all|prod|cumsum|cumprod|count_nonzero|flip}({0|-1})
$f[A,L].{mean|var|softmax|log_softmax|logsumexp|logcumsumexp|nansum}({0|-1})
$t[A,L].{sum()|any()|all()|prod()|roll(1)|roll(1, 0)|tril()|t()|diagonal()|repeat(2, 2)|flatten()}
$t[A,L].{sort({0|-1}).values|cummax({0|-1}).values|unsqueeze(1).expand(-1, 2, -1)|chunk(2)[0]}
$t[A,L] {+|*|==} $t[{L|A,1|}]
torch.{cat([$t[A,L], $t[B,L]])|stack([$t[A,L], $t[A,L]], -1)|where($b[L], $t[A,L], $t[A,1])}
$f[A,L] @ $f[L,B]
torch.{addmm($f[B], $f[A,L], $f[L,B], beta={1|2})|bmm($f[C,A,L], $f[C,L,B])|dot($f[L], $f[L])}
F.{linear($f[A,L], $w[B,L], $w[B])|pad($t[A,L], [1, 1], value=1)|layer_norm($f[A,4], [4])}
F.{conv2d($f[A,2,3,3], $w[2,2,1,1])|max_pool2d($f[A,2,4,4], 2, 2)|embedding($k5[A,L], $w[5,3])}
$t[5,L].{index_select(0, $k5[A])|index_add(0, $k5[A], $t[A,L])|gather(0, $k5[A,L])}
$t[5,L][$k5[A]]
""")
NO_AXIS = table("""
$t[].{sum|amax|amin|any|all|prod|cumsum|cumprod|argmax|flip|squeeze|unsqueeze}({0|-1})
$f[].{mean|softmax|log_softmax|logsumexp|logcumsumexp|var}({0|-1})
$t[].{max|min|sort|cummax|cummin|median|mode}({0|-1})[{0|1}]
$t[].{topk(1)[0]|roll(1)|t()|transpose(0, -1)|permute([])|flatten()|repeat(2)|expand(2)|view(1)}
$t[].{gather(0, $k1[{|1}])|index_select(0, $k1[{|1}])|scatter(0, $k1[], $t[])|take($k1[2])}
$t[].{index_add(0, $k1[1], $t[])|index_fill(0, $k1[1], 1)|masked_fill($b[], 1)|unfold(0, 1, 1)}
$t[][{None|...|True|None, None}]
torch.{stack([$t[], $t[]])|where($b[], $t[], $t[])|maximum($t[], $t[])|atleast_2d($t[])}
""")
# Without the calls that need a second element.
OF_ONE = [form for form in FORMS if not any(word in form for word in ("-2", "topk", "_norm("))]


def write(builder: TemplateBuilder) -> None:
    kind = builder.trait("empty", "unit", "unit", "no_axis")
    for letter in "ABCL":
        if kind != "no_axis" and builder.chance(1 / 2):
            builder.sizes[letter] = 0 if kind == "empty" else 1
    forms = {"empty": ANY_SIZE, "unit": OF_ONE, "no_axis": NO_AXIS}[kind]
    for _ in range(builder.between(1, 2)):
        builder.output(builder.write(forms))
