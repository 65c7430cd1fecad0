"""Hold a backend's operator list to the installed torchgen, and name all that is wrong at once.

torchgen itself stops at the first mistake.
"""

from __future__ import annotations

import difflib
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torchgen
import yaml  # type: ignore[import-untyped, unused-ignore]
from torchgen import gen, gen_backend_stubs
from torchgen.model import OperatorName
from torchgen.yaml_utils import YamlLoader

REQUIRED = ("backend", "cpp_namespace")
FLAGS = ("use_out_as_primary", "device_guard")
REGISTERED = ("supported", "autograd", "full_codegen")
OPERATOR_LISTS = (*REGISTERED, "symint", "ir_gen")
KEYS = (*REQUIRED, "class_name", *FLAGS, *OPERATOR_LISTS, "non_native")
MISSING_KERNEL = re.compile(
    r"(\w+) is missing a kernel definition for (\w+)\. We found (\d+)"
    r".*?expected (\d+).*?are:\n(.*?)\n\n",
    re.DOTALL,
)


class Unreadable(Exception):
    """The file is no operator list at all."""


def problems(source: Path, kernels: Path | None) -> list[str]:
    """One line for each. Without `kernels`, the C++ file, the list alone is checked."""
    content, native = read(source), _native_functions()
    known = {str(function.func.name) for function in native.native_functions}
    sound: dict[str, Any] = {}
    found = [f'the key "{key}" is missing' for key in REQUIRED if content.get(key) is None]
    for key, value in content.items():
        if key not in KEYS:
            found.append(f'unknown key "{key}"{_hint(key, KEYS)}')
        elif key in OPERATOR_LISTS and isinstance(value, list):
            unknown = [x for x in value if not (isinstance(x, str) and x in known)]
            found += [f'{key}: unknown operator "{x}"{_hint(x, known)}' for x in unknown]
            sound[key] = [x for x in value if x not in unknown]
        elif wanted := _wanted(key, value):
            found.append(f"{key}: expected {wanted}, got {value!r:.60}")
        else:
            sound[key] = value
    # What is left is put to torchgen, so that a slip in the list hides no missing kernel.
    if sound.get("backend"):
        sound["cpp_namespace"] = sound.get("cpp_namespace") or "unnamed"
        found += _objections(sound, native, kernels)
    return found


def generate(source: Path, output_dir: str, dry_run: bool) -> list[str]:
    """Returns the names of the files. torchgen can do this once in a process."""
    gen_backend_stubs.run(str(source), output_dir, dry_run)
    content = read(source)
    if not (content.get("supported") or content.get("full_codegen")):
        return []
    backend = content["backend"]
    keys = [backend, f"Autograd{backend}"] if content.get("autograd") else [backend]
    return [f"{backend}NativeFunctions.h", *(f"Register{key}.cpp" for key in keys)]


def read(source: Path) -> dict[Any, Any]:
    try:
        content = yaml.load(source.read_text(encoding="utf-8-sig"), Loader=YamlLoader)
    except OSError as error:
        raise Unreadable(error.strerror) from None
    except (yaml.YAMLError, ValueError, TypeError, AssertionError) as error:
        raise Unreadable(f"not valid YAML: {one_line(error)}") from None
    if not isinstance(content, dict):
        raise Unreadable('not an operator list: expected keys such as "backend" and "supported"')
    return content


def one_line(error: object) -> str:
    return " ".join(str(error).split())


def _wanted(key: str, value: Any) -> str | None:
    if key in FLAGS:
        return None if isinstance(value, bool) else "true or false"
    if key in OPERATOR_LISTS:
        may_be_blank = key not in ("autograd", "full_codegen")
        return None if value is None and may_be_blank else "a list of operators"
    return None if key == "non_native" or isinstance(value, str | None) else "a name"


def _objections(content: dict[str, Any], native: Any, kernels: Path | None) -> Iterator[str]:
    functions = native.native_functions
    try:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "list.yaml")).write_text(yaml.safe_dump(content), "utf-8")
            # A copy, since torchgen adds the backend to a table that it keeps for the process.
            parsed = gen_backend_stubs.parse_backend_yaml(
                str(path), gen.get_grouped_native_functions(functions), dict(native.backend_indices)
            )
        if parsed.backend_key is None and parsed.autograd_key is not None:
            yield 'torchgen generates nothing for "autograd" unless "supported" has an operator'
        if kernels and parsed.backend_key is not None:
            index = parsed.backend_indices[parsed.backend_key]
            gen_backend_stubs.error_on_missing_kernels(
                functions,
                parsed.backend_indices,
                parsed.backend_key,
                parsed.autograd_key,
                parsed.class_name or index.native_function_class_name(),
                str(kernels),
                # Their kernels are generated.
                [OperatorName.parse(name) for name in content.get("full_codegen", ())],
            )
    except (AssertionError, ValueError) as error:
        missing = MISSING_KERNEL.findall(str(error))
        for owner, name, found, expected, schemas in missing:
            how = "lacks the kernel" if found == "0" else f"has {found}, not {expected}, kernels"
            signatures = "; ".join(schemas.splitlines())
            yield f"{kernels and kernels.name} {how} {owner}::{name}: {signatures}"
        if not missing:
            yield one_line(error)


def _native_functions() -> Any:
    root = Path(torchgen.__file__).absolute().parents[1]
    sources = root / "aten/src" if (root / "aten/src").exists() else root / "torchgen/packaged"
    folder = sources / "ATen/native"
    return gen.parse_native_yaml(str(folder / "native_functions.yaml"), str(folder / "tags.yaml"))


def _hint(name: object, valid: Iterable[str]) -> str:
    overloads = sorted(x for x in valid if x.startswith(f"{name}.") and not x.endswith("out"))
    nearest = [x for x in overloads if x.endswith(".Tensor")] or overloads
    nearest = nearest or difflib.get_close_matches(str(name), valid, n=1)
    return f' (did you mean "{nearest[0]}"?)' if nearest else ""
