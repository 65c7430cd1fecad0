"""A simulated board: delegate calls go to the simulator, and the rest to PyTorch."""

import ctypes
import math
import struct
from pathlib import Path

import torch
from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.tensor import get_scalar_type

SIMULATOR = Path(__file__).parents[1] / "build" / "simulator.so"


class Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_int64))


class Board:
    """The pipeline's `runner`: made from the path of a .pte, and called with its inputs."""

    def __init__(self, path):
        self.simulator = ctypes.CDLL(str(SIMULATOR))
        self.program = deserialize_pte_binary(Path(path).read_bytes()).program
        self.plan = self.program.execution_plan[0]
        self.arenas = [torch.zeros(n, dtype=torch.uint8) for n in self.plan.non_const_buffer_sizes]
        self.values = []
        for value in self.plan.values:
            self.values.append(self._value(value.val))

    def __call__(self, *inputs):
        for index, x in zip(self.plan.inputs, inputs, strict=True):
            self.values[index].copy_(x)
        for instruction in self.plan.chains[0].instructions:
            call = instruction.instr_args
            arguments = [self.values[index] for index in call.args]
            if isinstance(call, schema.DelegateCall):
                self._on_npu(self.plan.delegates[call.delegate_index], arguments)
            else:
                self._on_cpu(self.plan.operators[call.op_index], arguments)
        return [self.values[index].clone() for index in self.plan.outputs]

    def _on_npu(self, delegate, tensors):
        blob = self.program.backend_delegate_data[delegate.processed.index].data
        (inputs,), code = struct.unpack_from("i", blob), blob[4:]
        buffers = (Buffer * len(tensors))(*((x.data_ptr(), x.numel()) for x in tensors))
        self.simulator.npu_run(code, len(code) // struct.calcsize("3i"), buffers, inputs)

    def _on_cpu(self, operator, arguments):
        namespace, name = operator.name.split("::")
        kernel = getattr(getattr(getattr(torch.ops, namespace), name), operator.overload)
        # The call's result follows its arguments, and is the same as its `out`.
        kernel(**{x.name: y for x, y in zip(kernel._schema.arguments, arguments, strict=False)})

    def _value(self, value):
        if isinstance(value, schema.Tensor):
            return self._tensor(value)
        if isinstance(value, schema.IntList | schema.TensorList):
            return [self.values[index] for index in value.items]
        return next(iter(vars(value).values()), None)

    def _tensor(self, tensor):
        if place := tensor.allocation_info:
            memory = self.arenas[place.memory_id][place.memory_offset :]
        else:
            constant = self.program.constant_buffer[tensor.data_buffer_idx].storage
            memory = torch.frombuffer(bytearray(constant), dtype=torch.uint8)
        dtype = get_scalar_type(tensor.scalar_type)
        return memory[: math.prod(tensor.sizes) * dtype.itemsize].view(dtype).view(tensor.sizes)
