"""A project with one small model, on compilers whose costs can be set."""

import json
import shutil
from pathlib import Path

TEST = "s/m@new"
LAYERS = "self.net = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.Tanh())"


def prepare(project, more, new="", old=None, **pipeline):
    """`new` and `old` are the options of two backends. The suite runs only on the first."""
    shutil.copy(Path(__file__).with_name("costly.py"), project.root)
    project.case("m", "self.net(x).exp() + 1", "[torch.randn(2, 8)]", LAYERS)
    backends = f'[backends.new]\ncompiler = "costly:compile_model"\noptions = {{ {new} }}\n'
    if old is not None:
        backends += f'[backends.old]\ncompiler = "costly:steady"\noptions = {{ {old} }}\n'
    project.pipeline(f'backends = ["new"]\n{more}', **{"backends": backends} | pipeline)


def costs(project, **costs):
    project.write("costs.json", json.dumps(costs))


def verdicts(result):
    return {x["name"]: x["verdict"] for x in result["changes"] if x["verdict"]}


def script(run, test=TEST):
    return run.report["bugs"][run[test]["bug"]]["reproducer"]
