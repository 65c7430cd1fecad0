"""The usual cure for the common graph breaks and recompiles. None is tried on the program."""

from __future__ import annotations

from orchestrator.worker.health import guards
from orchestrator.worker.health.guards import FailedGuard

OUT = "out of the compiled function"
KEEP_AS_TENSOR = (
    "keep the value as a tensor, or set torch._dynamo.config.capture_scalar_outputs = True"
)
BY_CALL = {
    "print": f"move this print {OUT}, or guard it with `if not torch.compiler.is_compiling():`",
    **dict.fromkeys(
        ("debug", "info", "warning", "warn", "error"),
        f"move this logging {OUT}, or guard it with `if not torch.compiler.is_compiling():`",
    ),
    **dict.fromkeys(("item", "tolist"), KEEP_AS_TENSOR),
    **dict.fromkeys(
        ("nonzero", "masked_select", "argwhere", "unique"),
        "use a mask of a fixed shape, as with torch.where, "
        "or set torch._dynamo.config.capture_dynamic_output_shape_ops = True",
    ),
    "graph_break": "remove this call of graph_break()",
    "backward": f"move the call of backward() {OUT}",
}
BY_REASON = {
    "Data-dependent branching": "choose between the values with torch.where, or use torch.cond",
    "Dynamic shape operator": BY_CALL["nonzero"],
    "Unsupported Tensor.item() call with capture_scalar_outputs=False": KEEP_AS_TENSOR,
    "Attempted to call function marked as skipped": (
        f"move this call {OUT}, or wrap it in a torch.library.custom_op"
    ),
}
BY_GUARD = {
    guards.STATE: "make every call in the same mode, such as under torch.no_grad()",
    guards.OBJECT: "make the object once, and pass the same one to every call",
    guards.TENSOR["stride"][0]: "call .contiguous() on the input before the compiled function",
    guards.TENSOR["dtype"][0]: "convert the input to one dtype before the compiled function",
}


def of_break(reason: str, called: str) -> str:
    # The condition of a branch often ends in a call too, which is not what breaks.
    is_branch = reason == "Data-dependent branching"
    return BY_REASON[reason] if is_branch else BY_CALL.get(called) or BY_REASON.get(reason, "")


def of_recompile(guard: FailedGuard, is_input: bool, is_dynamic_now: bool) -> str:
    """`is_dynamic_now` says that the new graph takes any size in that dimension."""
    if guard.reason == guards.NUMBER and guards.CARRIED in guard.subject:
        return "mend the graph break on this line, which turns a tensor into this number"
    if guard.reason == guards.NUMBER:
        return f"make {guard.subject} a tensor, so that its value is no part of the graph"
    if guard.axis is None:
        return BY_GUARD.get(guard.reason, "")
    if {guard.before, guard.after} & {"0", "1"}:
        return "sizes 0 and 1 always get a graph of their own, so pad this dimension to 2 or more"
    if guard.reason == guards.RANGE or not is_dynamic_now:
        return (
            "the graph depends on this size, so mark_dynamic alone will not help. Keep the size "
            "out of Python loops and branches, leave dynamic=False out, or pad to a fixed size"
        )
    if not is_input:
        return "call torch._dynamo.mark_dynamic on the input's dimension that this size comes from"
    return f"call torch._dynamo.mark_dynamic({guard.tensor}, {guard.axis}) before the first call"
