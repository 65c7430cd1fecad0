"""torch.compile and AOTInductor."""

from orchestrator.model.wording import Wording

WORDING = Wording(
    wrapped_in=("inner_exception",),
    kernel_names=(r"fused_\w+",),  # as in cpp_fused_relu_view_6
    fallbacks=("AssertionError: nothing", "FailOnRecompileLimitHit"),
    printed_as=(("CalledProcessError", "CppCompileError"),),
)
