"""Which changes call for a new environment, which for a reinstall, and which for nothing."""

import pytest

from orchestrator.environments.requirements import InstallInputs
from orchestrator.files.digests import Digests
from orchestrator.spec.tables import Environment

FILES = {
    "reqs/test.txt": "-r base.txt  # beside this file\n-c \\\n ../pins.txt\n-r ${EXTRA}.txt",
    "reqs/base.txt": "-r test.txt\n./pkg[fast] ; python_version > '3' --hash=sha256:0",
    "reqs/links.txt": "--no-index --find-links ../wheels",
    "pkg/setup.py": "from tools.codegen import run\nopen('RELEASE')",
    "pkg/src/module.py": "",
    "my pkg/setup.py": "",
    "wheels/a-1-py3-none-any.whl": "",
}
NESTED, EDITABLE = {"requires": ["-r reqs/test.txt"]}, {"requires": ["-e ./pkg[fast]"]}
CHANGES = [
    (NESTED, "reqs/base.txt", "rebuild"),
    (NESTED, "base.txt", None),
    (NESTED, "pins.txt", "rebuild"),
    (NESTED, "reqs/gpu.txt", "rebuild"),
    (NESTED, "pkg/src/module.py", "reinstall"),
    ({"requires": ["-r reqs/links.txt"]}, "wheels/a-2-py3-none-any.whl", "rebuild"),
    ({"install_args": ["-c", "pins.txt"]}, "pins.txt", "rebuild"),
    ({"install_args": ["--constraint=pins.txt"]}, "pins.txt", "rebuild"),
    ({"install_args": ["-f", "wheels"]}, "wheels/a-2-py3-none-any.whl", "rebuild"),
    ({"requires": ["./pkg ; sys_platform != 'none'"]}, "pkg/src/module.py", "reinstall"),
    ({"requires": ["a[x] @ file://ROOT/my%20pkg ; os_name"]}, "my pkg/setup.py", "reinstall"),
    ({"requires": ["file:pkg#egg=a"]}, "pkg/src/module.py", "reinstall"),
    ({"requires": ["a @ git+file://ROOT/pkg@main"]}, "pkg/.git/refs/heads/main", "rebuild"),
    ({"requires": ["wheels/a-1-py3-none-any.whl"]}, "wheels/a-1-py3-none-any.whl", "reinstall"),
    ({"requires": ["pkg"]}, "pkg/src/module.py", None),
    (EDITABLE, "pkg/setup.py", "rebuild"),
    (EDITABLE, "pkg/csrc/kernel.cpp", "reinstall"),
    (EDITABLE, "pkg/csrc/CMakeLists.txt", "reinstall"),
    (EDITABLE, "pkg/tools/codegen.py", "reinstall"),
    (EDITABLE, "pkg/RELEASE", "reinstall"),
    (EDITABLE, "pkg/src/new/__init__.py", "reinstall"),
    (EDITABLE, "pkg/src/module.py", None),
    (EDITABLE, "pkg/src/kernel.so", None),
    (EDITABLE, "pkg/pipeline.toml", None),
    ({}, "home/.config/pip/pip.conf", "rebuild"),
    ({}, "named.conf", "rebuild"),
    ({}, "limits.txt", "rebuild"),
    ({"installer": "uv"}, "uv.toml", "rebuild"),
]


def state(root, keys, **variables):
    keys = {
        k: [x.replace("ROOT", str(root)) for x in v] if k == "requires" else v
        for k, v in keys.items()
    }
    variables |= {"HOME": str(root / "home"), "EXTRA": "gpu"}
    variables |= {"PIP_CONFIG_FILE": "named.conf", "PIP_CONSTRAINT": "limits.txt"}
    inputs = InstallInputs(root, Environment(**keys), variables, Digests())
    return inputs.recipe, [inputs.digest_of(package) for package in inputs.packages]


@pytest.mark.parametrize(("keys", "changed", "expected"), CHANGES)
def test_a_changed_file(project, keys, changed, expected):
    for name, text in FILES.items():
        project.write(name, text)
    recipe, packages = state(project.root, keys)
    project.write(changed, FILES.get(changed, "") + "\n[global]\npre = true")
    now = state(project.root, keys)
    assert (
        "rebuild" if now[0] != recipe else "reinstall" if now[1] != packages else None
    ) == expected


def test_the_index_counts_but_not_its_password(tmp_path):
    first = state(tmp_path, {}, PIP_INDEX_URL="https://me:1@one.invalid")
    assert first == state(tmp_path, {}, PIP_INDEX_URL="https://me:2@one.invalid", PIP_TIMEOUT="9")
    assert first != state(tmp_path, {}, PIP_INDEX_URL="https://me:1@two.invalid")


CUDA, MIRROR = "https://mirror.invalid/pytorch/whl/cu126", "https://mirror.invalid/simple"
UV = {"installer": "uv"}


@pytest.mark.parametrize(
    ("keys", "files", "machine", "chooses"),
    [
        ({"requires": ["torch==2.13.0", "llama-index", "pytorch-ignite==1+x"]}, {}, {}, False),
        ({"install_args": ["--pre", "-c", "pins.txt"]}, {"pins.txt": "torch<3"}, {}, False),
        ({}, {}, {"PIP_INDEX_URL": MIRROR, "PIP_EXTRA_INDEX_URL": ""}, False),
        (UV, {"pyproject.toml": "[project]\nname='index'\n[tool.uv]\nmanaged=true"}, {}, False),
        ({"requires": ["torch == 2.13.0+cu126"]}, {}, {}, True),
        ({"requires": [f"torch @ {MIRROR}/a.whl"]}, {}, {}, True),
        ({"requires": ["-r r.txt"]}, {"r.txt": f"--extra-index-url {MIRROR}\ntorch"}, {}, True),
        ({"requires": ["./a"]}, {"a/setup.py": "requires=['torch==2.13.0+cu126']"}, {}, True),
        ({"install_args": ["-c", "pins.txt"]}, {"pins.txt": "torch==2.13.0+xpu"}, {}, True),
        ({"install_args": ["-i", MIRROR]}, {}, {}, True),
        ({"install_args": ["--no-index"]}, {}, {}, True),
        ({"install_args": ["--torch-backend=cu126"], **UV}, {}, {}, True),
        ({"variables": {"UV_DEFAULT_INDEX": MIRROR}, **UV}, {}, {}, True),
        (UV, {"uv.toml": f"[[index]]\nurl = '{MIRROR}'"}, {}, True),
        (UV, {"pyproject.toml": "[tool.uv.pip]\ntorch-backend = 'cu126'"}, {}, True),
        (UV, {}, {"UV_TORCH_BACKEND": "cu126"}, True),
        ({}, {}, {"PIP_EXTRA_INDEX_URL": CUDA}, True),
    ],
)
def test_an_environment_may_choose_its_own_torch(project, keys, files, machine, chooses):
    for name, text in files.items():
        project.write(name, text)
    spec = Environment(**keys)
    variables = {"HOME": str(project.root), **machine, **spec.variables}
    assert InstallInputs(project.root, spec, variables, Digests()).chooses_torch == chooses
