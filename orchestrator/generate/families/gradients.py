"""Gradients of any operator, at kinks and ties too, and through writes and views."""

from orchestrator.generate.families import arguments
from orchestrator.generate.families.builder import TemplateBuilder
from orchestrator.generate.families.templates import table

AUTOGRAD = table("""
a = $f[A,L] * 2; a{[0]|[:, 1:]|.t()|.diagonal()}.{mul_(3)|zero_()|relu_()|add_($f[])}; a * a
a = $f[A,L].clone(); b = a[1:]; a.{mul_(2)|clamp_(-1, 1)|copy_($f[L])}; b * $f[L]
a = $f[A,L]; a * a.detach() + {a.flip(0)|a.sum(0)|a.amax(-1, keepdim=True)}
a = $f[A,L]; a + (a.round() - a).detach()
a = $f[A,L]; torch.where(a > 0, a.{abs()|square()|relu()}, a * 2)
a = $f[L]; a.expand({A}, -1) * a[:, None].sum()
$f[A,L].{half()|bfloat16()|double()}.float() * $f[L].double()
torch.utils.checkpoint.checkpoint(lambda a: a.{relu()|cumsum(0)} * a, $f[A,L], use_reentrant=False)
torch.func.{grad|jacrev|jacfwd}(lambda a: (a * a.{flip(0)|abs()|cumsum(0)}).sum())($f[A])
torch.func.vmap(lambda a: a.{sum()|cumsum(0)|roll(1)|amax()} * a, {0|1}, {0|1})($f[A,L])
torch.func.jvp(lambda a: a.{abs()|relu()|amax(0)|cumprod(0)}, ($f[A],), ($f[A],))[1]
""")
FORMS = [
    form
    for form in arguments.FORMS
    # Which of equal elements is picked decides where the gradient goes.
    if not any(word in form for word in ("median", "topk", "max_pool", "cummax", "quantile"))
    or "$d" in form
    if not any(word in form for word in (" //", "|//", "view(torch", "reduce={", "one_hot"))
]


def write(builder: TemplateBuilder) -> None:
    builder.pack_kind = "gradients"
    builder.header.append("import torch.utils.checkpoint")
    builder.shared_dtype = builder.float_dtype = builder.dtype(["float32", "float32", "float64"])
    builder.requires_grad = True
    for _ in range(builder.between(1, 2)):
        builder.output(builder.write(AUTOGRAD if builder.chance(1 / 5) else FORMS))
