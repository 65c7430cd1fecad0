"""Give a model its inputs, and run it. Scripts quote these functions."""

import openvino as ov
import openvino.frontend
import torch


def types_beyond_numpy() -> dict[torch.dtype, ov.Type]:
    """Their bits come and go as another type's."""
    float8 = {torch.float8_e4m3fn: ov.Type.f8e4m3, torch.float8_e5m2: ov.Type.f8e5m2}
    return {torch.bfloat16: ov.Type.bf16, torch.float8_e8m0fnu: ov.Type.f8e8m0, **float8}


def to_openvino(x: torch.Tensor) -> ov.Tensor:
    x = x.clone(memory_format=torch.contiguous_format)
    if x.dtype not in types_beyond_numpy():
        return ov.Tensor(x.numpy())
    tensor = ov.Tensor(types_beyond_numpy()[x.dtype], list(x.shape))
    bits = f"int{8 * x.itemsize}"
    tensor.data.view(bits)[...] = x.view(getattr(torch, bits)).numpy()
    return tensor


def from_openvino(y: ov.Tensor) -> torch.Tensor:
    x = torch.from_numpy(y.data.copy())
    dtypes = (dtype for dtype, own in types_beyond_numpy().items() if own == y.element_type)
    return x.view(next(dtypes, x.dtype))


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
