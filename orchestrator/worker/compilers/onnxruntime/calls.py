"""Make and run a session. Scripts quote these functions."""

import onnxruntime as ort
import torch


def run_session(session: ort.InferenceSession, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Not through NumPy, which has no bfloat16."""
    copies = (x.clone(memory_format=torch.contiguous_format) for x in tensors)
    names = (x.name for x in session.get_inputs())
    feed = dict(zip(names, map(ort.OrtValue.from_dlpack, copies), strict=True))
    return [torch.from_dlpack(y) for y in session.run_with_ort_values(None, feed)]


def check_provider(session: ort.InferenceSession, provider: str) -> None:
    """ONNX Runtime runs on the CPU whatever a provider lacks, even if that is everything."""
    assert provider in session.get_providers(), f"check provider: {provider} did not start"
    used = {x.ep_name for x in session.get_provider_graph_assignment_info() if x.get_nodes()}
    assert provider in used or not used, f"check provider: {provider} left all to the CPU"
