"""Counts beside torch's own on real models, and the time until a new graph break is red."""

from __future__ import annotations

import contextlib
import copy
import io
import logging
import sys
import time
import warnings

from common import HERE, REGRESS, header, measure, project, results, row

TEXT = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = TEXT | {"intermediate_size": 64, "num_key_value_heads": 2}
SEQ2SEQ = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 2, "vocab_size": 99}
SEQ2SEQ |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
# Small configurations of the library's own code. Some have breaks of their own.
MODELS = {
    "Bert": TEXT,
    "GPT2": TEXT,
    "Llama": DECODER,
    "T5": {"d_model": 32, "num_layers": 2, "num_heads": 4, "d_ff": 64, "vocab_size": 99},
    "Bart": SEQ2SEQ,
    "ViT": {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "image_size": 32},
    "Longformer": TEXT | {"attention_window": 4},
    "LED": SEQ2SEQ | {"attention_window": 4},
    "BigBird": TEXT,
    "SwitchTransformers": {"d_model": 32, "num_layers": 2, "num_decoder_layers": 2, "d_ff": 64}
    | {"num_heads": 4, "num_experts": 2, "num_sparse_encoder_layers": 1, "vocab_size": 99},
}
PIPELINE = """
[backends.inductor]
compiler = "inductor"
budgets = { graph_breaks = 0 }
[suites.models]
cases = ["case.py"]
"""
CASE = """
import torch
from transformers import AutoModel

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def forward(self, ids):
        states = self.encoder(ids).last_hidden_state
        {}
        return torch.nn.functional.normalize(states.mean(1))

def get_inputs():
    return [torch.randint(1000, 2000, (2, 16))]

if __name__ == "__main__":
    with torch.no_grad():
        torch.compile(Model().eval())(*get_inputs())
"""
NEW_BREAK = "if states.isnan().any():\n            states = states.nan_to_num()"


def counts(*names: str) -> None:
    sys.path[0] = str(HERE.parent)  # a script beside this one could pass for a package
    import torch
    import transformers

    from orchestrator.worker.health.recorder import HealthRecorder

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.set_grad_enabled(False)
    heads = "graphs", "by explain", "places that break", "by the log", "recompiles", "by the log"
    header("model", *heads, "overhead")
    for name in names or MODELS:
        config = getattr(transformers, f"{name}Config")(**MODELS[name])
        model = getattr(transformers, f"{name}Model")(config).eval()
        first, *later = (_inputs(config, *shape) for shape in ((2, 12), (3, 20), (1, 24)))
        explained = torch._dynamo.explain(copy.deepcopy(model))(**first)  # a call may change it
        recorder, compiled = HealthRecorder(), torch.compile(model, backend="eager")
        with _logged(torch) as log, _timed(recorder) as spent:
            started = time.process_time()
            recorder.start()
            compiled(**first)
            graphs = recorder.health().graphs
            for inputs in later:
                compiled(**inputs)
            recorder.stop()
            seconds = time.process_time() - started
        health, lines = recorder.health(), log.getvalue().splitlines()
        assert not health.gap, health.gap
        marker = "in user code at "
        places = {line.partition(marker)[2] for line in lines if marker in line}
        own = {event.inside or event.place for event in health.of("break")}
        recompiles = sum(line.startswith("Recompiling function") for line in lines)
        breaks = len(own), len(places)
        figures = graphs, explained.graph_count, *breaks, len(health.of("recompile")), recompiles
        row(name, *figures, f"{sum(spent) / seconds:.1%}")


def _inputs(config: object, batch: int, length: int) -> dict:
    import torch

    if hasattr(config, "image_size"):
        return {"pixel_values": torch.randn(batch, 3, 32, 32)}
    ids = torch.randint(5, 99, (batch, length))
    decoding = {"decoder_input_ids": ids + 0} if getattr(config, "is_encoder_decoder", 0) else {}
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), **decoding}


@contextlib.contextmanager
def _logged(torch):
    torch._logging.set_logs(recompiles=True, graph_breaks=True)
    logger, text = logging.getLogger("torch._dynamo"), io.StringIO()
    before, logger.handlers = logger.handlers, [logging.StreamHandler(text)]
    yield text
    logger.handlers = before
    torch._logging.set_logs()


@contextlib.contextmanager
def _timed(recorder):
    """All the time that is spent inside the recorder."""
    guarded, spent = recorder.guarded, []

    @contextlib.contextmanager
    def timing():
        started = time.process_time()
        with guarded():
            yield
        spent.append(time.process_time() - started)

    recorder.guarded = timing
    yield spent


def red() -> None:
    with project(PIPELINE) as folder:
        (folder / "case.py").write_text(CASE.format("pass"))
        base = measure([*REGRESS, "run", "--no-cache", "--artifacts", "base"], folder)
        (folder / "case.py").write_text(CASE.format(NEW_BREAK))
        alone = measure([sys.executable, "case.py"], folder)
        run = measure([*REGRESS, "run", "--no-cache", "--baseline", "base"], folder, check=False)
        print(run.output)
        assert [result["blocking"] for result in results(folder)] == [True]
    header("one compile alone", "regress, red", "regress, green on the base")
    row(*(f"{x.seconds:.0f} s" for x in (alone, run, base)))


if __name__ == "__main__":
    part, *names = sys.argv[1:] or [""]
    if part != "red":
        counts(*names)
    if part != "counts":
        red()
