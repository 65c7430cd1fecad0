"""The lines of a reproducer that measure what broke a budget."""

from __future__ import annotations

from orchestrator.model.measures import Overrun
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.literals import call, literal


def measuring_lines(
    script: Script, overrun: Overrun, example: list[str], calls: str, backward: bool
) -> list[str]:
    """`example` is what compiling takes besides the model, and `calls` names a function."""

    def compiling(model: str) -> str:
        return call("compiled = compile_model", model, *example)

    def passes(function: str, model: str) -> str:
        return call("Passes", function, model, calls, **({"backward": True} if backward else {}))

    name, most = overrun.change.name, float(f"{overrun.most:.6g}")
    compiled = passes("compiled", "model")
    if name == "latency":
        script.use_portable("stopwatch", "Passes", "assert_speed")
        check = call("assert_speed", compiled, passes("eager", "eager"), at_most=most)
        return [compiling("model"), check]
    if name == "compile_seconds":
        script.use_portable("stopwatch", "CompileWatch", "Passes", "assert_compile_time")
        return [
            compiling("eager"),
            f"{passes('compiled', 'eager')}.run()  # the first compile also pays for starting up",
            "torch.compiler.reset()",
            f"passes, watch = {passes('None', 'model')}, CompileWatch()",
            compiling("model"),
            "passes.function = compiled",
            call("assert_compile_time", "watch", "passes", at_most=most),
        ]
    script.use_portable("stopwatch", "Passes")
    script.use_portable("figures", "ARTIFACTS", "assert_figure")
    return [compiling("model"), call("assert_figure", literal(name), compiled, at_most=most)]
