"""Ahead of time: claim what the NPU can run, and turn it into the NPU's instructions."""

import struct

import torch
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.dialects._ops import ops
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

aten = ops.edge.aten
OPCODES = {aten.add.Tensor: 0, aten.mul.Tensor: 1, aten.relu.default: 2}
STORE = 3


def is_supported(_, node):
    """The NPU knows no scalars, no broadcasting and no type but float32."""
    if node.target not in OPCODES or node.kwargs:
        return False
    if not all(isinstance(x, torch.fx.Node) for x in node.args):
        return False
    values = [x.meta["val"] for x in (node, *node.args)]
    return all(
        x.dtype == torch.float32 and x.shape == values[0].shape and x.is_contiguous()
        for x in values
    )


class NpuPartitioner(Partitioner):
    def partition(self, exported_program):
        finder = CapabilityBasedPartitioner(
            exported_program.graph_module,
            create_op_support(is_supported),
            allows_single_node_partition=True,
        )
        tags = {}
        for partition in finder.propose_partitions():
            tag = f"npu_{partition.id}"
            tags[tag] = DelegationSpec(NpuBackend.__name__, [])
            for node in partition.nodes:
                node.meta["delegation_tag"] = tag
        return PartitionResult(exported_program, tags)


class NpuBackend(BackendDetails):
    @staticmethod
    def preprocess(edge_program, compile_specs):
        """The number of inputs, then three integers for each instruction."""
        inputs = edge_program.graph.find_nodes(op="placeholder")
        registers, words = list(inputs), [len(inputs)]
        for node in edge_program.graph.nodes:
            if node.op == "call_function":
                operands = (node.args[0], node.args[-1])
                words += [OPCODES[node.target], *map(registers.index, operands)]
                registers.append(node)
            elif node.op == "output":
                for position, result in enumerate(node.args[0]):
                    words += [STORE, registers.index(result), position]
        return PreprocessResult(struct.pack(f"{len(words)}i", *words))
