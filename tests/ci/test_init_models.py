"""`regress init` writes a case for each model that it finds. Each is run here, in eager."""

import sys
import textwrap
from pathlib import Path

import pytest

SOURCE = ("--source", "https://git.example/regress.git")
IMPORTS = "import torch\nimport torch.nn as nn\nimport torch.nn.functional as F\n"


def module(init, forward, arguments="", inputs="x", name="Net"):
    """Each of the two bodies is one line, with semicolons."""
    return (
        f"class {name}(nn.Module):\n"
        f"    def __init__(self, {arguments}):\n        super().__init__(); {init}\n"
        f"    def forward(self, {inputs}):\n        {forward}\n"
    )


MLP = module("self.a = nn.Linear(5, 3)", "return self.a(x).relu()")
INFERRED = {
    "a first layer that is declared last": (
        module("self.b = nn.Linear(7, 2); self.a = nn.Linear(5, 7)", "return self.b(self.a(x))"),
        [(2, 5)],
    ),
    "sizes without defaults": (
        module(
            "self.a = nn.MultiheadAttention(d_model, n_heads, dropout)",
            "return self.a(x, x, x)[0]",
            "d_model, n_heads, dropout",
        ),
        [(2, 8, 16)],
    ),
    "convolutions before a linear layer": (
        module(
            "self.c = nn.Conv2d(1, 32, 3, 1); self.d = nn.Conv2d(32, 64, 3);"
            "self.e = nn.Linear(9216, 2)",
            "x = F.max_pool2d(self.d(F.relu(self.c(x))), 2); return self.e(torch.flatten(x, 1))",
        ),
        [(2, 1, 28, 28)],
    ),
    "a flattened image": (
        module("self.a = nn.Linear(28 * 28, 2)", "return self.a(x.view(x.size(0), -1))"),
        [(2, 784)],
    ),
    "layers made in a loop": (
        module(
            "self.all = nn.ModuleList([nn.Linear(a, b) for a, b in zip(sizes, sizes[1:])])",
            "for layer in self.all: x = layer(x)\n        return x",
            "sizes=(6, 4, 2)",
        ),
        [(2, 6)],
    ),
    "a config, tokens and blocks": (
        "import dataclasses\n@dataclasses.dataclass\nclass NetConfig:\n"
        "    vocab: int = 11\n    width: int = 4\n"
        + module("self.a = nn.Linear(c.width, 2)", "return self.a(x)", "c", name="Block")
        + module(
            "self.t = nn.ModuleDict(dict(e=nn.Embedding(config.vocab, config.width)));"
            "self.b = Block(config)",
            "b, t = ids.size(); return self.b(self.t.e(ids))",
            "config",
            "ids, targets=None",
        ),
        [(2, 8)],
    ),
    "two inputs": (
        module(
            "self.a = nn.Linear(3, 4); self.b = nn.GRU(5, 4, batch_first=True)",
            "return self.a(x) + self.b(y)[0][:, -1]",
            inputs="x, y",
        ),
        [(2, 3), (2, 8, 5)],
    ),
    "a weight of its own": (
        module(
            "self.w = nn.Parameter(torch.ones(dim))",
            "return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True)) * self.w",
            "dim=12",
        ),
        [(2, 12)],
    ),
    "a table of positions": (
        module(
            "self.e = nn.Embedding(9, 4); self.at = nn.Parameter(0.1 * torch.randn(1, 12, 4))",
            "return self.e(x) + self.at",
        ),
        [(2, 12)],
    ),
    "layers from a function": (
        "def unit(a, b=4):\n    layers = [nn.Conv2d(a, b, 3)]\n    return nn.Sequential(*layers)\n"
        + module(
            "self.a = unit(3); self.b = nn.Linear(4, 2)", "return self.b(self.a(x).mean((2, 3)))"
        ),
        [(2, 3, 32, 32)],
    ),
    "a Sequential": (
        "class Net(nn.Sequential):\n    def __init__(self):\n"
        "        super().__init__(nn.Conv1d(4, 2, 3), nn.ReLU())\n",
        [(2, 4, 32)],
    ),
    "an abstract base": (
        module("self.a = nn.Linear(n, 2)", "raise NotImplementedError", "n", name="Base")
        + "class Net(Base):\n    def __init__(self):\n        super().__init__(9)\n"
        "    def forward(self, x):\n        return self.a(x)\n",
        [(2, 9)],
    ),
    "an example in the file": (
        module("self.a = nn.Linear(odd, 2)", "return self.a(x.permute(1, 0)) * k", "odd", "x, k=1")
        + "N = 7\nif __name__ == '__main__':\n    device = input()\n    net = Net(N).to(device)\n"
        "    x = torch.rand(N, 3, device=device)\n    print(net(x, k=2))\n",
        [(7, 3)],
    ),
}
LEFT_OPEN = {
    "get_model.*Net.tokenizer": module("self.t = tokenizer", "return x", "tokenizer"),
    "get_inputs.*forward.batch": module("pass", "return batch['image'] + 1", inputs="batch"),
    "get_inputs.*forward.x, y": module(
        "self.a = nn.Linear(9, 2)", "return self.a(torch.cat([x, y], 1))", inputs="x, y"
    ),
    "run the script at net.py:11": MLP + "def main():\n    torch.save(1, 'best.pt')\nmain()\n",
}


@pytest.fixture
def init(command, monkeypatch):
    """Makes a project of these files. Returns what init said, and its cases by name."""
    modules = set(sys.modules)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def init(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text if isinstance(text, bytes) else (IMPORTS + text).encode())
        status, said = command("init", *SOURCE)
        assert status == 0 and command("check")[0] == 0
        return said, {path.stem: path for path in Path("suites/models").glob("*.py")}

    yield init
    for name in set(sys.modules) - modules:
        own = vars(sys.modules[name])
        if str(Path.cwd()) in f"{own.get('__file__')} {own.get('__path__')}":
            del sys.modules[name]


def shapes_that_run(path):
    from orchestrator.worker.portable.case import Case

    case = Case.from_file(path)
    model, (call,) = case.model(), case.calls()
    call.on(model)
    return [tuple(x.shape) for x in (*call.args, *call.kwargs.values()) if hasattr(x, "shape")]


@pytest.mark.parametrize("kind", INFERRED)
def test_a_case_that_runs_is_inferred(init, kind):
    source, shapes = INFERRED[kind]
    said, cases = init({"net.py": source})
    assert list(cases) == ["net"] and "Finish" not in said
    assert shapes_that_run(cases["net"]) == shapes


@pytest.mark.parametrize("message", LEFT_OPEN)
def test_a_case_that_cannot_be_inferred_fails_and_says_what_to_do(init, message):
    said, cases = init({"net.py": LEFT_OPEN[message]})
    assert "Finish suites/models/net.py" in said
    with pytest.raises(NotImplementedError, match=message):
        shapes_that_run(cases["net"])
    assert not Path("best.pt").exists()


def test_models_are_found_in_any_layout_and_nowhere_else(init):
    windows = "\ufeff" + (IMPORTS + MLP).replace("\n", "\r\n")
    said, cases = init(
        {
            "model.py": windows.replace("Net", "Model").encode(),
            "src/shop/__init__.py": "",
            "src/shop/rank.py": "from .parts import Tower\n"
            + module("self.t = Tower()", "return self.t(x)", name="Ranker"),
            "src/shop/parts.py": MLP.replace("Net", "Tower"),
            'my "new" work/net-v2.py': MLP,
            "scripts/net.py": "import sizes\n" + MLP,
            "scripts/sizes.py": "",
            "gpt/core.py": MLP.replace("Net", "GPT") + "def later():\n    import einops\n",
            **dict.fromkeys(("tests/a.py", "test_a.py", ".old/a.py", "env/lib/a.py"), MLP),
            "env/pyvenv.cfg": b"",
            "broken.py": "class Net(nn.Module:",
            "binary.py": b"\x00\xff",
        }
    )
    assert set(cases) == {"model", "ranker", "my_new_work_net_v2_net", "scripts_net", "gpt_case"}
    assert [shapes_that_run(path) for path in cases.values()] == [[(2, 5)]] * len(cases)
    assert "broken.py is not valid Python" in said and "import einops:" in said
    assert "To add a model" in said and "regress run" in said.splitlines()[-1]


def test_a_file_in_the_form_of_a_case_keeps_its_own_inputs(init):
    own = "def get_inputs():\n    return [torch.ones(n)]\ndef get_init_inputs():\n    return [n]\n"
    model = module("self.w = torch.ones(a)", "return x.dot(self.w)", "a", name="Model")
    assert shapes_that_run(init({"model.py": f"n = 3\n{model}{own}"})[1]["model"]) == [(3,)]


def test_source_that_refers_to_itself_ends(init):
    source = """
        A = B
        B = A + A
        class Net(Net, nn.Module):
            def __init__(self, width=A, other: "Net" = None):
                super().__init__()
                self.inner = Net(B)
            def forward(self, x):
                return self.inner(self.forward(x))
    """
    assert "Finish" in init({"net.py": textwrap.dedent(source)})[0]


def test_a_new_project_with_a_model_is_green(warm, command):
    (warm.root / "toy.py").unlink()
    warm.write("model.py", IMPORTS + MLP)
    assert command("init", warm.root, *SOURCE)[0] == 0
    text = (warm.root / "pipeline.toml").read_text().replace('"torch"', '"here"')
    here = f"[environments.here]\ninterpreter = {sys.executable!r}\n#"
    warm.write("pipeline.toml", text.replace("[environments.torch]\n", here))
    run = warm.run()
    assert (run.status, run.column("outcome")) == (0, {"models/net@inductor": "passed"})


def test_gitignore_is_extended_once(command):
    Path(".gitignore").write_bytes(b"artifacts/*\r\n*.pt")
    for _ in range(2):
        assert command("init", *SOURCE)[0] == 0
        expected = b"artifacts/*\r\n*.pt\r\n/.regress/\r\n/.nox/\r\n__pycache__/\r\n"
        assert Path(".gitignore").read_bytes() == expected
