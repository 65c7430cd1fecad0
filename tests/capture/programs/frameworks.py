"""frameworks.py NAME right|wrong"""

import sys

import torch
from torch import nn


@torch._dynamo.register_backend
def right(graph, inputs):
    return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)


@torch._dynamo.register_backend
def wrong(graph, inputs):
    def run(*xs):
        return [y * 1.01 if torch.is_tensor(y) and y.is_floating_point() else y for y in graph(*xs)]

    return run


def trainer(backend):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=100, intermediate_size=32, **sizes)
    data = [{"input_ids": torch.randint(100, (8,)), "labels": i % 2} for i in range(32)]
    arguments = transformers.TrainingArguments(
        "out",
        max_steps=4,
        gradient_accumulation_steps=2,
        torch_compile_backend="aot_eager",
        use_cpu=True,
        report_to=[],
    )
    if backend == "wrong":  # Accelerate takes only the names that it knows
        torch._dynamo.lookup_backend("aot_eager")
        torch._dynamo.backends.registry._COMPILER_FNS["aot_eager"] = wrong
    model = transformers.BertForSequenceClassification(config)
    transformers.Trainer(model, arguments, train_dataset=data).train()


def generate(backend):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=100, intermediate_size=32, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    model.forward = torch.compile(model.forward, backend=backend)
    for cache in ("static", "dynamic"):
        prompt = torch.randint(3, 100, (2, 5))
        model.generate(prompt, max_new_tokens=5, do_sample=True, cache_implementation=cache)


def lightning(backend):
    import lightning

    class Regressor(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))

        def training_step(self, batch, _):
            loss = self.net(batch).square().mean()
            torch.compiler.disable(self.log)("loss", loss, prog_bar=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    loader = torch.utils.data.DataLoader(torch.randn(32, 4), 8)
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu")
    trainer.fit(torch.compile(Regressor(), backend=backend), loader)


def notebook(backend):
    from jupyter_client.manager import run_kernel

    cells = [
        "import frameworks, torch",
        "def f(x):\n    print('called')\n    return x.sin() * 2",
        f"torch.compile(f, backend={backend!r})(torch.randn(5))",
    ]
    with run_kernel() as client:
        for cell in cells:
            assert client.execute_interactive(cell)["content"]["status"] == "ok"


def package(backend):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).eval(), torch.randn(8, 4)
    options = {"cpp.inject_relu_bug_TESTING_ONLY": "accuracy"} if backend == "wrong" else {}
    exported = torch.export.export(model, (x,))
    torch._inductor.aoti_compile_and_package(
        exported, package_path="m.pt2", inductor_configs=options
    )
    model[0].weight.data.zero_()  # the package keeps the weights that it was built with
    torch._inductor.aoti_load_package("m.pt2")(torch.randn(8, 4))


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]](sys.argv[2])
