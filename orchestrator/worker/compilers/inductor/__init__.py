"""torch.compile and AOTInductor."""

from orchestrator.model.wording import Wording

WORDING = Wording(
    wrapped_in=("inner_exception",),
    fallbacks=("AssertionError: nothing", "FailOnRecompileLimitHit"),
    printed_as=(("CalledProcessError", "CppCompileError"),),
)
