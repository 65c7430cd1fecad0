"""The precision that a program allows for products of float32, such as TF32."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch

FRACTION_BITS = {"tf32": 10, "bf16": 7}
BACKENDS = {"cuda": "cuda", "cpu": "mkldnn"}  # whose settings hold for each type of device
# Each setting, by its name under torch.backends.
SETTINGS = {
    "cuda.matmul": ("cuda", "matmul"),
    "cudnn.conv": ("cuda", "conv"),
    "cudnn.rnn": ("cuda", "rnn"),
    "mkldnn.matmul": ("mkldnn", "matmul"),
    "mkldnn.conv": ("mkldnn", "conv"),
    "mkldnn.rnn": ("mkldnn", "rnn"),
}
ON_CPU = {"high": "tf32", "medium": "bf16"}  # at each level of set_float32_matmul_precision


def allowed(device: torch.device, kind: str) -> str | None:
    """What is allowed now for "matmul", "conv" or "rnn", whether or not this hardware has it."""
    backend = BACKENDS.get(device.type)
    if backend is None or (backend == "cuda" and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"):
        return None
    name = torch._C._get_fp32_precision_getter(backend, kind)
    return name if name in FRACTION_BITS else None


@dataclass(frozen=True)
class Precision:
    """torch has older and newer settings. An older one is None where the newer contradict it."""

    level: str | None
    cudnn_allows: bool | None
    values: dict[str, str]

    @classmethod
    def now(cls) -> Precision:
        values = {k: torch._C._get_fp32_precision_getter(*x) for k, x in SETTINGS.items()}
        older = map(_unless_mixed, (torch.get_float32_matmul_precision, _cudnn_allows))
        return cls(next(older), next(older), values)

    def lines(self) -> tuple[str, ...]:
        """They set it in a new process. The older names come first, since Inductor reads both."""
        lines, reached = [], dict.fromkeys(("cudnn.conv", "cudnn.rnn"), "tf32")
        if self.level in ON_CPU:
            lines.append(f'torch.set_float32_matmul_precision("{self.level}")')
            reached |= {"cuda.matmul": "tf32", "mkldnn.matmul": ON_CPU[self.level]}
        if self.cudnn_allows is False:
            lines.append("torch.backends.cudnn.allow_tf32 = False")
            del reached["cudnn.conv"], reached["cudnn.rnn"]
        for name, value in self.values.items():
            if (value := value if value in FRACTION_BITS else "ieee") != reached.get(name, "ieee"):
                lines.append(f'torch.backends.{name}.fp32_precision = "{value}"')
        return tuple(lines)

    def put_back(self) -> None:
        """Not through torch.backends, whose settings torch's operator database freezes."""
        if (found := Precision.now()) == self:
            return
        if self.level and self.level != found.level:
            torch.set_float32_matmul_precision(self.level)
        if self.cudnn_allows not in (None, found.cudnn_allows):
            torch._C._set_cudnn_allow_tf32(bool(self.cudnn_allows))
        for name, setting in SETTINGS.items():
            # "none" would inherit from a wider setting, which may have changed too.
            for value in (self.values[name], "ieee"):
                now = torch._C._get_fp32_precision_getter(*setting)
                if now != self.values[name]:
                    torch._C._set_fp32_precision_setter(*setting, value)

    @contextmanager
    def applied(self) -> Iterator[None]:
        found = Precision.now()
        self.put_back()
        try:
            yield
        finally:
            found.put_back()


def _cudnn_allows() -> bool:
    return bool(torch.backends.cudnn.allow_tf32)


def _unless_mixed(read: Callable[[], Any]) -> Any:
    with suppress(RuntimeError):
        return read()
    return None
