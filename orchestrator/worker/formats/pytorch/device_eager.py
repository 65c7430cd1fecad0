"""Eager on a GPU, in a process of its own.

The reducer forks probes, so it must not touch CUDA. And a candidate with a bad index ruins the
CUDA context of whoever runs it. Tensors cross on the CPU, and each leaf knows its device.
"""

from __future__ import annotations

import io
import os
import sys
import traceback
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

import torch

from orchestrator.model.requests import Reduce
from orchestrator.worker import devices
from orchestrator.worker.formats.pytorch.eager import Captured, Eager
from orchestrator.worker.portable.placement import synchronize
from orchestrator.worker.processes import tree
from orchestrator.worker.processes.interpreters import BOOT, execute
from orchestrator.worker.programs.program import Flow, Program


class DeviceEager:
    """Answers as `Eager` does. Its process is started anew whenever a question has ruined it."""

    def __init__(self, request: Reduce) -> None:
        self.request = request
        self.line: Connection | None = None
        self.pid = 0

    def captured(self, number: int) -> Captured:
        if (captured := self._ask("captured", number)) is None:
            raise RuntimeError("the process that ran the case on its device died or hung")
        return captured

    def flow(self, program: Program) -> Flow | None:
        if (results := self._ask("flow", program)) is None:
            return None
        return [program.leaf_values(call) | values for call, values in enumerate(results)]

    def refitted(self, program: Program) -> Program | None:
        ops = self._ask("refitted", program)
        return None if ops is None else replace(program, ops=ops)

    def _ask(self, question: str, argument: Any) -> Any:
        line = self.line = self.line or self._start()
        answer, error, is_sound = None, None, False
        try:
            _send(line, (question, argument))
            if line.poll(self.request.trial.timeout):
                answer, error, is_sound = _receive(line)
        except (EOFError, ConnectionError):
            pass
        if not is_sound:
            self.stop()
        if error:
            raise RuntimeError(f"on the device:\n{error}")
        return answer

    def stop(self) -> None:
        if self.line:
            self.line.close()
            self.line = None
            tree.kill_group(self.pid)
            os.waitpid(self.pid, 0)

    def _start(self) -> Connection:
        (mine, theirs), is_fit = Pipe(), devices.forks_can_use_gpu()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                mine.close()
                tree.die_with_parent()
                if is_fit:
                    serve(theirs)
                os.set_inheritable(theirs.fileno(), True)
                execute("-B", BOOT, "eager", str(theirs.fileno()))
            finally:
                os._exit(1)
        theirs.close()
        mine.send((self.request, sys.path))
        return mine


def serve(line: Connection) -> NoReturn:
    request, sys.path[:] = line.recv()
    eager, is_open = Eager(request), False
    while True:
        question, argument = _receive(line)
        try:
            if not is_open:
                devices.open_device(request.trial.backend)
                # The case may define operators, so every question needs it loaded.
                is_open = bool(eager.case)
            _send(line, (_answer(eager, question, argument), None, _is_sound()))
        except Exception:
            _send(line, (None, traceback.format_exc(), False))


def _answer(eager: Eager, question: str, argument: Any) -> Any:
    """Without the leaves, which the reducer has, and which may be all of a model's weights."""
    if question == "captured":
        return eager.captured(argument)
    if question == "refitted":
        return (fitted := eager.refitted(argument)) and fitted.ops
    flow = eager.flow(argument)
    return flow and [{x: values[x] for x in values if x not in argument.leaves} for values in flow]


def _is_sound() -> bool:
    try:
        synchronize()
    except RuntimeError:
        return False
    return True


def _send(line: Connection, value: Any) -> None:
    # Unlike pickle, this keeps the views of one storage together.
    torch.save(value, buffer := io.BytesIO())
    line.send_bytes(buffer.getbuffer())


def _receive(line: Connection) -> Any:
    return torch.load(io.BytesIO(line.recv_bytes()), map_location="cpu", weights_only=False)
