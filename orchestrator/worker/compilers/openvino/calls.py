"""Give a model its inputs, and run it. Scripts quote these functions."""

import openvino as ov
import openvino.frontend
import torch


def to_openvino(x: torch.Tensor) -> ov.Tensor:
    x = x.clone(memory_format=torch.contiguous_format)
    if x.dtype != torch.bfloat16:
        return ov.Tensor(x.numpy())
    tensor = ov.Tensor(ov.Type.bf16, list(x.shape))
    tensor.data.view("int16")[...] = x.view(torch.int16).numpy()
    return tensor


def from_openvino(y: ov.Tensor) -> torch.Tensor:
    """NumPy has no bfloat16, so its bits come as another type's."""
    x = torch.from_numpy(y.data.copy())
    return x.view(torch.bfloat16) if y.element_type == ov.Type.bf16 else x


def run_request(request: ov.InferRequest, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    request.infer(list(map(to_openvino, tensors)), share_outputs=True)
    return list(map(from_openvino, request.output_tensors))


def read_by_front_end(decoder: object) -> ov.Model:
    frontend = ov.frontend.FrontEndManager().load_by_framework("pytorch")
    return frontend.convert(frontend.load(decoder))


def without_constant_inputs(module: ov.Model) -> ov.Model:
    """An argument that is no tensor is left as an input without a type, which no plugin takes."""
    for x in module.get_parameters():
        if x.get_element_type().is_dynamic() and not x.output(0).get_target_inputs():
            module.remove_parameter(x)
    return module


def at_sizes(module: ov.Model, tensors: list[torch.Tensor]) -> ov.Model:
    module = module.clone()
    module.reshape({index: list(x.shape) for index, x in enumerate(tensors)})
    return module


def check_provider(runtime: ov.CompiledModel, device: str) -> None:
    """AUTO and HETERO move a model to the next device without a word."""
    used = runtime.get_property("EXECUTION_DEVICES")
    assert device in str(used), f"check provider: the model runs on {used}, and not on {device}"
