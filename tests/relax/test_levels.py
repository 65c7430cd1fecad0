from orchestrator.model.trials import Backend
from orchestrator.worker.compilers.live import LiveScript
from orchestrator.worker.compilers.tvm.compiler import LEVELS, Tvm
from orchestrator.worker.formats.relax.loading import parse

# Each level has something to do here that the one below it leaves.
SAMPLE = """
@R.function
def main(
    x: R.Tensor((8, 2), "float32"), w: R.Tensor((2, 8), "float32"), v: R.Tensor((8, 1), "float32")
):
    with R.dataflow():
        twice = R.add(R.exp(x), R.exp(x))
        scaled = R.multiply(twice, R.sqrt(R.const(2, "float32")))
        result = R.matmul(R.matmul(scaled, w), v)
        R.output(result)
    return result
"""


def optimized(level):
    script = LiveScript(module=parse(SAMPLE))
    Tvm(Backend("tvm", opt_level=level)).define_optimize(script)
    script.run()
    return script.variables["module"].script()


def test_every_level_gives_another_module():
    assert len({optimized(level) for level in range(len(LEVELS))}) == 5
