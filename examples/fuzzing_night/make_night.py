"""Stand in for a graph fuzzer: write numbered folders, each with one bug among random operators."""

import argparse
import random
from pathlib import Path

import numpy as np

UNARY = ["R.tanh", "R.sigmoid", "R.sin", "R.abs", "R.square", "R.nn.relu"]
BINARY = ["R.add", "R.subtract", "R.multiply", "R.maximum"]
USUAL_PASSES = ["CanonicalizeBindings", "EliminateCommonSubexpr", "DeadCodeElimination"]


class Graph:
    def __init__(self, rng):
        self.rng, self.lines = rng, []
        self.rows, self.columns = rng.randint(4, 8), rng.randint(2, 3)
        self.inputs, self.params, self.passes = {}, {}, None

    def tensor(self, *shape, dtype="float32", constant=False):
        name = f"{'w' if constant else 'x'}{len(self.inputs) + len(self.params)}"
        values = [self.rng.uniform(-1, 2) for _ in range(int(np.prod(shape)))]
        table = self.params if constant else self.inputs
        table[name] = np.array(values).reshape(shape).astype(dtype)
        return name

    def emit(self, expression):
        self.lines.append(f"lv{len(self.lines)} = {expression}")
        return f"lv{len(self.lines) - 1}"

    def noise(self, value, least=0):
        for _ in range(self.rng.randint(least, 2)):
            if self.rng.random() < 0.6:
                value = self.emit(f"{self.rng.choice(UNARY)}({value})")
            else:
                other = self.tensor(1, constant=self.rng.random() < 0.5)
                value = self.emit(f"{self.rng.choice(BINARY)}({value}, {other})")
        return value

    def script(self, outputs):
        arrays = {**self.inputs, **self.params}
        arguments = ", ".join(f'{k}: R.Tensor({x.shape}, "{x.dtype}")' for k, x in arrays.items())
        body = "".join(f"            {line}\n" for line in [*self.lines, f"R.output({outputs})"])
        head = f"@I.ir_module\nclass Module:\n    @R.function\n    def main({arguments}):\n"
        return f"{head}        with R.dataflow():\n{body}        return {outputs}\n"


# Each cause adds its operators after `x`, and returns the outputs, the marker and the level.


def cumsum_of_bool(graph, x):
    mask = graph.emit(f'R.greater({x}, R.const(0, "float32"))')
    return graph.emit(f"R.cumsum({mask}, axis=1)"), "COMPILE", graph.rng.randint(0, 4)


def parallel_matmuls_with_vectors(graph, x):
    products = [graph.emit(f"R.matmul({x}, {graph.tensor(graph.columns)})") for _ in range(2)]
    return graph.noise(graph.emit(f"R.add({', '.join(products)})")), "COMPILE", 4


def vector_amid_matmuls(graph, x):
    batch = graph.emit(f"R.add({x}, {graph.tensor(3, 1, 1)})")
    first = graph.emit(f"R.matmul({batch}, {graph.tensor(graph.columns)})")
    return graph.emit(f"R.matmul({first}, {graph.tensor(graph.rows, 2)})"), "COMPILE", 4


def take_before_wide_matmul(graph, x):
    half = graph.emit(f'R.astype({x}, "float16")')
    weights, indices = graph.tensor(graph.columns, 6, dtype="float16"), 'R.const([0, 2], "int64")'
    taken = graph.emit(f"R.take({weights}, {indices}, axis=1)")
    return graph.emit(f'R.matmul({half}, {taken}, out_dtype="float32")'), "COMPUTE", 4


def wrong_pass(graph, x):
    graph.passes = [*graph.rng.sample(USUAL_PASSES, 2), "my_passes:sink_negation"]
    graph.rng.shuffle(graph.passes)
    positive = graph.emit(f"R.exp({x})")
    return graph.emit(f"R.nn.relu({graph.emit(f'R.negative({positive})')})"), "COMPUTE", 2


CAUSES = [
    cumsum_of_bool,
    parallel_matmuls_with_vectors,
    vector_amid_matmuls,
    take_before_wide_matmul,
    wrong_pass,
]


def write(folder, cause, rng):
    graph = Graph(rng)
    start = graph.noise(graph.tensor(graph.rows, graph.columns), least=1)
    outputs, marker, level = cause(graph, start)
    folder.mkdir(parents=True)
    (folder / "code.txt").write_text(graph.script(outputs))
    (folder / "error.txt").write_text(f"opt_level={level}\n{cause.__name__}\n")
    (folder / marker).touch()
    np.savez(folder / "inputs.npz", **graph.inputs)
    if graph.params:
        np.savez(folder / "params.npz", **graph.params)
    if graph.passes:
        (folder / "passes.txt").write_text("\n".join(graph.passes) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "night")
    arguments = parser.parse_args()
    if arguments.output.exists():
        parser.error(f"{arguments.output} exists. Remove it, or give another --output")
    for number in range(arguments.count):
        rng = random.Random(f"{arguments.seed} {number}")
        write(arguments.output / str(number), CAUSES[number % len(CAUSES)], rng)


if __name__ == "__main__":
    main()
