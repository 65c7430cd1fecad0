"""ONNX Runtime as a compiler of three stages. Each takes what the one before it returned."""

import tempfile
from pathlib import Path

import onnx
import onnxruntime
import torch


def convert(program, opset=None):
    try:
        return torch.onnx.export(program, opset_version=opset, verbose=False).model_proto
    except torch.onnx.OnnxExporterError as error:
        cause = error
        while cause.__cause__:
            cause = cause.__cause__
        if "No ONNX function found" in str(cause):
            raise NotImplementedError(str(cause)) from None
        raise


def optimize(model, level="ORT_ENABLE_EXTENDED"):
    """ONNX Runtime's own graph rewrites, saved so that checks and dumps can see them."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "optimized.onnx")
        _session(model, level, save_to=str(path))
        return onnx.load(path)


def load(model):
    session = _session(model, "ORT_DISABLE_ALL")
    names = [x.name for x in session.get_inputs()]

    def run(*tensors):
        feed = {name: x.numpy(force=True) for name, x in zip(names, tensors, strict=True)}
        return [torch.from_numpy(y) for y in session.run(None, feed)]

    return run


def _session(model, level, save_to=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = save_to
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        data = model.SerializeToString()
        return onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented as error:
        raise NotImplementedError(str(error)) from None


# A session takes and returns flat lists of tensors. regress restores the model's own structure.
load.flat = True

STAGES = [convert, optimize, load]
