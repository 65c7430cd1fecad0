"""ONNX Runtime, with the exporter of torch.onnx and onnxscript's optimizer before it."""

from orchestrator.model.wording import Wording

WORDING = Wording(
    incidentals=(
        (r"Load model from \S+ failed:", ""),
        (r"\bnode_\w+(?:/\w*)*|\b(?:val|n)_?\d+\b", "NAME"),
        (r"(?<=[Pp]arameter \()[a-z_]\w*(?=\) of operator)", "NAME"),
        (r"\[ONNXRuntimeError\] : \d+ : ", ""),
        (r"(?<=Status Message: )/\S+:\d+ .*?\)(?: const)?(?: \[with [^\]]*\])? ", ""),
    ),
)
