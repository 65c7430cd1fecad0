"""Look at any stage's artifact as text, operators and bytes, and hold it to its checks."""

from __future__ import annotations

import re
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

NOT_OPERATORS = ("executorch_call_delegate", "alloc", "getitem")
NAMESPACE = re.compile(r"^(torch\.ops\.(higher_order\.)?|exir_ops\.edge\.)")


class Broken(NamedTuple):
    cause: str
    message: str
    too_much: bool  # as opposed to something missing


def modules_of(artifact: Any) -> list[Any]:
    if isinstance(artifact, list):
        return [module for part in artifact for module in modules_of(part)]
    if isinstance(artifact, dict):
        return modules_of(list(artifact.values()))
    if hasattr(artifact, "exported_program"):
        return modules_of([artifact.exported_program(name) for name in sorted(artifact.methods)])
    artifact = getattr(artifact, "graph_module", artifact)
    return [artifact] if isinstance(artifact, torch.fx.GraphModule) else []


def text_of(artifact: Any) -> str:
    if isinstance(artifact, list):
        return "\n".join(map(text_of, artifact))
    if modules := modules_of(artifact):
        return "\n".join(module.code for module in modules)
    if isinstance(artifact, Path):
        return (
            _sources_in(artifact) if zipfile.is_zipfile(artifact) else text_of(bytes_of(artifact))
        )
    if isinstance(artifact, bytes):
        return artifact.decode(errors="replace")
    for method in ("script", "as_text"):
        if hasattr(artifact, method):
            return str(getattr(artifact, method)())
    return str(artifact)


def _sources_in(package: Path) -> str:
    with zipfile.ZipFile(package) as archive:
        names = [name for name in archive.namelist() if name.endswith((".cpp", ".py"))]
        return "\n".join(archive.read(name).decode(errors="replace") for name in names)


def bytes_of(artifact: Any) -> bytes:
    if hasattr(artifact, "export_library"):
        with tempfile.TemporaryDirectory() as folder:
            artifact.export_library(f"{folder}/library.so")
            return Path(folder, "library.so").read_bytes()
    if hasattr(artifact, "SerializeToString"):
        return bytes(artifact.SerializeToString())
    if hasattr(artifact, "as_file"):
        return bytes(artifact.as_file())
    artifact = getattr(artifact, "buffer", artifact)
    if isinstance(artifact, Path):
        return artifact.read_bytes()
    return artifact if isinstance(artifact, bytes) else text_of(artifact).encode()


def size_of(artifact: Any) -> int:
    """In bytes. A graph has none of its own, so its text and its weights stand for them."""
    if hasattr(artifact, "stored_bytes"):
        return int(artifact.stored_bytes())
    size = len(bytes_of(artifact))
    if hasattr(artifact, "buffer") or not modules_of(artifact):
        return size
    if hasattr(artifact, "exported_program"):
        artifact = artifact.exported_program(min(artifact.methods))
    weights = getattr(artifact, "state_dict", {})
    weights = {
        **(weights() if callable(weights) else weights),
        **getattr(artifact, "constants", {}),
    }
    return size + sum(x.nbytes for x in weights.values() if isinstance(x, torch.Tensor))


def name_of(node: Any) -> str:
    if isinstance(node.target, torch._ops.OpOverload | str):
        return str(node.target)
    return str(getattr(node.target, "__name__", node.target))


def operators_of(artifact: Any) -> list[str]:
    """Those outside every delegate."""
    return [name for name in _calls_in(artifact) if name not in NOT_OPERATORS]


def _calls_in(artifact: Any) -> list[str]:
    """For an artifact that is only text, the calls in the text."""
    if not (modules := modules_of(artifact)):
        return re.findall(r'(?:\b(?=\w[\w.]*\()|op_type: ")([\w.]+)', text_of(artifact))
    nodes = [node for module in modules for node in module.graph.nodes]
    calls = [node for node in nodes if node.op in ("call_function", "call_method")]
    return [name_of(node) for node in calls]


def delegated_in(artifact: Any) -> int:
    lowered = [
        getattr(module, node.target)
        for module in modules_of(artifact)
        for node in module.graph.find_nodes(op="get_attr")
        if node.target.startswith("lowered_module")
    ]
    return sum(len(operators_of(module.original_module)) for module in lowered)


def broken_checks(
    artifact: Any,
    *,
    check: Sequence[str] = (),
    check_not: Sequence[str] = (),
    check_count: Mapping[str, int] | None = None,
    check_node_count: Mapping[str, int] | None = None,
    max_undelegated: int | None = None,
    max_bytes: int | None = None,
) -> Iterator[Broken]:
    text = text_of(artifact) if check or check_not or check_count else ""
    for wanted in check:
        if wanted not in text:
            found = f"is not in the graph, which has {_listed(operators_of(artifact))}"
            yield Broken(f'check "{wanted}"', found, False)
    for unwanted in check_not:
        if unwanted in text:
            line = next(x for x in text.splitlines() if unwanted.split("\n")[0] in x).strip()
            yield Broken(f'check_not "{unwanted}"', f"is in the graph: {line[:300]}", True)
    for part, count in (check_count or {}).items():
        yield from _count(f'check_count "{part}"', text.count(part), count, artifact)
    for name, count in (check_node_count or {}).items():
        short = NAMESPACE.sub("", name)
        nodes = sum(f".{short}." in f".{found}." for found in _calls_in(artifact))
        yield from _count(f'check_node_count "{name}"', nodes, count, artifact)
    if max_undelegated is not None and len(left := operators_of(artifact)) > max_undelegated:
        found = f"found {len(left)}: {_listed(left)}"
        yield Broken(f"max_undelegated = {max_undelegated}", found, True)
    if max_bytes is not None and (size := size_of(artifact)) > max_bytes:
        yield Broken(f"max_bytes = {max_bytes}", f"found {size}", True)


def assert_checks(artifact: Any, **checks: Any) -> None:
    for broken in broken_checks(artifact, **checks):
        raise AssertionError(f"{broken.cause}: {broken.message}")


def _count(cause: str, found: int, wanted: int, artifact: Any) -> Iterator[Broken]:
    if found != wanted:
        message = f"found {found}, expected {wanted}, among {_listed(operators_of(artifact))}"
        yield Broken(
            f"{cause} {'exceeded' if found > wanted else 'short'}", message, found > wanted
        )


def _listed(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    if len(distinct) > 12:
        distinct[12:] = ["..."]
    return ", ".join(distinct) or "no operators"
