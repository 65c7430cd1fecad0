"""Load a case and make its model and its calls, seeded and afresh each time."""

from __future__ import annotations

import copy
import importlib.util
import inspect
import os
import random
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

if TYPE_CHECKING or __package__:
    from orchestrator.worker.portable.dynamic_sizes import (
        Dimension,
        at_sizes,
        drawn_sizes,
        example_of,
        pair_dimensions,
    )
    from orchestrator.worker.portable.pairing import copy_weights, paired
    from orchestrator.worker.portable.placement import Mover, cpu_by_default, synchronize
    from orchestrator.worker.portable.variation import move_constants, weights_of
else:
    from dynamic_sizes import Dimension, at_sizes, drawn_sizes, example_of, pair_dimensions
    from pairing import copy_weights, paired
    from placement import Mover, cpu_by_default, synchronize
    from variation import move_constants, weights_of

MOST_CALLS = 1000
DATA_SEEDS = {"get_calibration": 2**30, "get_evaluation": 2**30 + 1}  # apart from every run's
NO_MODEL = (
    "the case defines neither Model nor get_model(). Add a function such as "
    "`def get_model(): return torch.nn.Linear(8, 2)`"
)
NO_AUTOGRAD = "does not require grad and does not have a grad_fn"  # as backward() says


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def on(self, function: Callable[..., Any]) -> Any:
        output = function(*self.args, **self.kwargs)
        synchronize()
        return output


class Methods(torch.nn.Module):
    """A model with several entry points, as one whose first argument names the method."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model, self.training = model, model.training

    def forward(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        function = self.model if method == "forward" else getattr(self.model, method)
        return function(*args, **kwargs)

    def only(self, method: str) -> torch.nn.Module:
        """To export. Its weights and buffers have the same names for every method."""
        entry = torch.nn.Module()
        entry.model, entry.forward = self.model, getattr(self.model, method)
        return entry


@dataclass
class Case:
    definitions: Any  # a module, or anything else with a case's functions as attributes
    name: str
    parameters: dict[str, Any] = field(default_factory=dict)
    training: bool = False
    device: str = "cpu"
    autocast: str | None = None
    moved: tuple[str, ...] = ()  # the constant weights to move
    signed: tuple[int, ...] = ()  # the inputs that get both signs in a signed run
    resized: tuple[tuple[int, int, int], ...] = ()  # the inputs' sizes in a resized run
    rebuilt: bool = False  # leave get_artifact() aside
    # For each weight of Model, its name in ModelNew. It is known once both have been made.
    pairs: dict[str, str] = field(default_factory=dict)
    default_device: torch.device | None = None  # that it has set, while the judge's is the CPU
    _sequences: dict[int, list[Call]] = field(default_factory=dict, init=False)

    @classmethod
    def from_file(cls, path: str | Path, **settings: Any) -> Case:
        path = Path(path).absolute()
        seed_all(0)
        device = settings.get("device", "cpu")
        definitions = _exported(path, device) if path.suffix == ".pt2" else import_file(path)
        return cls(definitions, path.stem, **settings)

    @property
    def has_sequence(self) -> bool:
        return self.defines("get_calls")

    @property
    def has_methods(self) -> bool:
        return self.defines("get_methods")

    @property
    def has_artifact(self) -> bool:
        return self.defines("get_artifact") and not self.rebuilt

    def artifact(self) -> Path:
        """A relative path starts from the current folder, or else from the case's."""
        given = self._ask("get_artifact")
        if not isinstance(given, str | os.PathLike):
            raise TypeError(f"get_artifact() must give a path, and gives a {type(given).__name__}")
        beside = Path(getattr(self.definitions, "__file__", "")).parent / given
        if (path := next(filter(Path.is_file, [Path(given), beside]), None)) is None:
            raise FileNotFoundError(f"get_artifact() names {given}, and there is no such file")
        return path.absolute()

    @property
    def has_kernel(self) -> bool:
        return self.defines("ModelNew")

    @property
    def is_given(self) -> bool:
        """Its models are a caller's own, whose modes and weights must stay as they are."""
        return self.defines("keep_models")

    def defines(self, name: str) -> bool:
        return hasattr(self.definitions, name)

    @contextmanager
    def casting(self) -> Iterator[None]:
        kind, dtype = (
            torch.device(self.device).type,
            self.autocast and getattr(torch, self.autocast),
        )
        with (
            self.default_device or nullcontext(),
            torch.autocast(kind, dtype) if dtype else nullcontext(),
        ):
            yield

    @contextmanager
    def keeping_its_default_device(self) -> Iterator[None]:
        """To itself: what else makes tensors in this block makes them on the CPU."""
        with cpu_by_default() as found:
            self.default_device = found or self.default_device
            yield

    def model(self) -> Any:
        """The one under test: ModelNew with the weights of Model, or else the only one."""
        if not self.has_kernel:
            return self.reference_model()
        reference = self._new_reference()
        kernel = self._prepared(self._constructed(self.definitions.ModelNew))
        self.pairs.update(paired(reference, kernel, equal_only=self.is_given))
        move_constants(reference, moved := self.moved_in(reference))
        copied = {name: x for name, x in self.pairs.items() if name in moved or not self.is_given}
        copy_weights(reference, kernel, copied)
        return self._placed(kernel)

    def reference_model(self) -> Any:
        model = self._new_reference()
        if self.moved:
            move_constants(model, self.moved_in(model))
        return self._placed(model)

    def _new_reference(self) -> Any:
        if hasattr(self.definitions, "get_model"):
            seed_all(0)
            model = self._ask("get_model")
            # One that is handed out each time must not keep the weights that were moved.
            is_changed = self.has_kernel and self.moved and not self.is_given
            return self._prepared(copy.deepcopy(model) if is_changed else model)
        if not hasattr(self.definitions, "Model"):
            raise AttributeError(NO_MODEL)
        return self._prepared(self._constructed(self.definitions.Model))

    def _constructed(self, kind: Any) -> Any:
        seed_all(0)
        has_arguments = hasattr(self.definitions, "get_init_inputs")
        arguments = _as_call(self._ask("get_init_inputs") if has_arguments else [])
        taken = list(inspect.signature(kind).parameters)
        named = self._named_by(kind, but=taken[: len(arguments.args)])
        with self.default_device or nullcontext():
            return kind(*arguments.args, **{**named, **arguments.kwargs})

    def _prepared(self, model: Any) -> Any:
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
        # An exported program has its mode built in, and refuses to be given another.
        if not (isinstance(model, torch.fx.GraphModule) or self.is_given):
            model.train(self.training)
        if not self.has_methods:
            return model
        for name in self._ask("get_methods"):
            if not callable(getattr(model, name, None)):
                raise AttributeError(f"get_methods() names {name}(), which the model lacks")
        return Methods(model)

    def moved_in(self, model: Any) -> list[str]:
        """A reduction may have cut some of them."""
        weights = weights_of(model)
        return [name for name in self.moved if name in weights]

    def calls(self, run: int = 0) -> list[Call]:
        if self.has_sequence:
            if run not in self._sequences:
                self._sequences[run] = self._recorded(run)
            return copy.deepcopy(self._sequences[run])
        if not hasattr(self.definitions, "get_inputs"):
            raise AttributeError("the case defines neither get_inputs() nor get_calls()")
        sizes = drawn_sizes(self.dynamic_shapes(), run)
        seed_all(_seed(run))
        call = self._call(self._ask("get_inputs", **self._offer(sizes, run)))
        if run > 0 and sizes and "sizes" not in _parameters(self.definitions.get_inputs):
            call = at_sizes(call, self.dynamic_dimensions(self.reference_model(), call), sizes)
        return [call]

    def calibration(self, runs: int) -> Iterator[Iterable[Call]]:
        """Rows of calls, each from the model's first state. `runs` are the case's own inputs."""
        if self.defines("get_calibration"):
            yield self._data("get_calibration")
        else:
            yield from map(self.calls, range(runs))

    def evaluation(self, runs: int) -> list[Call]:
        """One row of calls. `runs` are the case's own inputs, of which a sequence has one."""
        if self.defines("get_evaluation"):
            return list(self._data("get_evaluation"))
        return [call for run in range(1 if self.has_sequence else runs) for call in self.calls(run)]

    def score(self, outputs: list[Any]) -> float:
        function = self.definitions.get_score
        named = self._named_by(function, but=list(_parameters(function))[:1])
        return float(function(outputs, **named))

    def split(self, call: Call) -> tuple[str, Call]:
        """The method that it calls, and that method's own arguments."""
        if self.has_methods:
            return call.args[0], Call(call.args[1:], call.kwargs)
        return "forward", call

    def dynamic_shapes(self) -> Any:
        declared = hasattr(self.definitions, "get_dynamic_shapes")
        return self._ask("get_dynamic_shapes") if declared else None

    def example(self) -> tuple[Call, Any]:
        """A call to export with, and its dynamic shapes: those declared, or those that vary."""
        if self.has_methods:
            return self.calls()[0], None
        return example_of(self.calls(), self.dynamic_shapes())

    def examples(self) -> dict[str, tuple[Call, Any]]:
        """The same for each method."""
        calls: dict[str, list[Call]] = {}
        for method, call in map(self.split, self.calls()):
            calls.setdefault(method, []).append(call)
        for method in self._ask("get_methods") if self.has_methods else ():
            if method not in calls:
                raise ValueError(f"get_methods() names {method}(), and no call gives it an example")
        return {method: example_of(calls[method], self._shapes_of(method)) for method in calls}

    def register_dataclasses(self) -> None:
        """Those that the first call takes or returns, for a script that exports the model."""
        call, seen = self.calls()[0], set[type]()
        values = [call]
        # The script's own eager call shows an error, or expects it.
        with suppress(Exception), self.casting():
            values.append(call.on(self.model()))
        while found := {type(x) for x in pytree.tree_leaves(values) if is_dataclass(x)} - seen:
            register_dataclasses(found)
            seen |= found

    def dynamic_dimensions(self, model: Any, call: Call) -> list[Dimension]:
        """Each tensor of the call, with each of its dimensions that is dynamic and that Dim."""
        method, call = self.split(call)
        shapes = self._shapes_of(method)
        if shapes is None:
            return []
        if isinstance(shapes, dict):
            function = getattr(model.model if self.has_methods else model, method)
            given = inspect.signature(function).bind(*call.args, **call.kwargs).arguments
            return list(pair_dimensions({**call.kwargs, **given}, shapes))
        return list(pair_dimensions([*call.args, *call.kwargs.values()], shapes))

    def _shapes_of(self, method: str) -> Any:
        shapes = self.dynamic_shapes()
        if shapes is None or not self.has_methods:
            return shapes
        if not (isinstance(shapes, dict) and shapes.keys() <= set(self._ask("get_methods"))):
            raise TypeError("with get_methods(), get_dynamic_shapes() must give a dict by method")
        return shapes.get(method)

    def _call(self, inputs: Any) -> Call:
        if not self.has_methods:
            return self._placed(_as_call(inputs))
        names = list(self._ask("get_methods"))
        is_named = isinstance(inputs, tuple) and len(inputs) == 2 and isinstance(inputs[0], str)
        method, inputs = inputs if is_named else ("forward", inputs)
        if method not in names:
            raise ValueError(f"a call goes to {method}(), and get_methods() names {names}")
        args, kwargs = _as_call(inputs)
        return self._placed(Call((method, *args), kwargs))

    def _data(self, name: str) -> Iterator[Call]:
        seed_all(DATA_SEEDS[name])
        items, count = self._ask(name), 0
        if isinstance(items, torch.Tensor | dict) or not (
            hasattr(items, "__iter__") or hasattr(items, "__getitem__")
        ):
            kind = type(items).__name__
            raise TypeError(f"{name}() must give an iterable of inputs, and gives a {kind}")
        for inputs in items:
            count += 1
            # A loader may fill the same tensor again.
            yield copy.deepcopy(pytree.tree_map_only(torch.Tensor, _leaf, self._call(inputs)))
        if not count:
            raise ValueError(f"{name}() gives no inputs")

    def _recorded(self, run: int) -> list[Call]:
        """Without autograd, unless the model runs a backward pass itself."""
        errors: list[Exception] = []
        calls = list(self._record_sequence(run, False, errors))
        if any(NO_AUTOGRAD in str(error) for error in errors):
            return list(self._record_sequence(run, True, []))
        return calls

    def _record_sequence(self, run: int, autograd: bool, errors: list[Exception]) -> Iterator[Call]:
        # Every side gets these same inputs, so one side's error cannot grow from call to call.
        model, sizes = self.reference_model(), drawn_sizes(self.dynamic_shapes(), run)
        seed_all(_seed(run))
        sequence = self._ask("get_calls", **self._offer(sizes, run))
        if not hasattr(sequence, "send"):
            raise TypeError("get_calls() must be a generator: output = yield inputs")
        output = None
        for count in range(MOST_CALLS + 1):
            try:
                with self.default_device or nullcontext():
                    call = self._call(sequence.send(output))
            except StopIteration:
                if count == 0:
                    raise ValueError("get_calls() yielded no call") from None
                return
            except Exception:
                if errors:
                    return
                raise
            yield copy.deepcopy(call)
            try:
                with torch.set_grad_enabled(autograd), self.casting():
                    output = call.on(model)
            except Exception as error:
                # Whoever makes these calls meets it again, and knows whether it is expected.
                output = None
                errors.append(error)
            if autograd:
                output = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, output)
        raise ValueError(f"get_calls() yielded more than {MOST_CALLS} calls")

    def _offer(self, sizes: dict[str, int], run: int) -> dict[str, Any]:
        """The first run keeps a function's own default sizes, if it has them."""
        name = "get_calls" if self.has_sequence else "get_inputs"
        wanted = _parameters(getattr(self.definitions, name)).get("sizes")
        if wanted is None or (wanted.default is not wanted.empty and not (run > 0 and sizes)):
            return {}
        return {"sizes": sizes}

    def _placed(self, value: Any) -> Any:
        """What the case has just made, on the device."""
        if not (self.device.startswith("cpu") or getattr(self.definitions, "keep_devices", False)):
            value = Mover(self.device)(value)
        synchronize()
        return value

    def _ask(self, name: str, **extra: Any) -> Any:
        function = getattr(self.definitions, name)
        with self.default_device or nullcontext():
            return function(**{**self._named_by(function), **extra})

    def _named_by(self, function: Any, but: list[str] | None = None) -> dict[str, Any]:
        names = _parameters(function).keys() - set(but or ())
        return {name: value for name, value in self.parameters.items() if name in names}


def _leaf(x: torch.Tensor) -> torch.Tensor:
    """A tensor that a model made, as a teacher's output, cannot be copied with its history."""
    return x if x.is_leaf else x.detach()


def _seed(run: int) -> int:
    """A negative run is a new draw at the sizes of run 0."""
    return run + 1 if run >= 0 else 2**31


def seed_all(seed: int) -> None:
    if torch.cuda.is_available() or torch.xpu.is_available() or torch.mps.is_available():
        torch.manual_seed(seed)
    else:
        # torch.manual_seed also queues work for every kind of accelerator, which is slow.
        torch.default_generator.manual_seed(seed)
    random.seed(seed)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(seed)


def register_dataclasses(classes: set[type]) -> None:
    """torch.export takes a dataclass only once it has been told of it."""
    for found in classes - pytree.SUPPORTED_NODES.keys():
        with suppress(ValueError):
            name = f"{found.__module__}.{found.__qualname__}"
            torch.export.register_dataclass(found, serialized_type_name=name)


def import_file(path: Path, **names: Any) -> ModuleType:
    """Dynamo imports a function's module by name, so it must be a real entry in sys.modules."""
    name = module_name(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    vars(module).update(names)
    # Last, so that a neighbour called select.py or onnx.py hides nothing from the compiler.
    sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    return module


def module_name(path: Path) -> str:
    return "case_" + re.sub(r"\W", "_", path.stem)


def _exported(path: Path, device: str) -> SimpleNamespace:
    def get_model() -> Any:
        program = torch.export.load(path)
        if device != "cpu":
            from torch.export.passes import move_to_device_pass

            # Its graph names devices too.
            program = move_to_device_pass(program, torch.empty(0, device=device).device)
        return program.module()

    def get_inputs() -> Call:
        if (example := torch.export.load(path).example_inputs) is None:
            raise ValueError(f"{path.name} was saved without example inputs")
        return Call(*example)

    return SimpleNamespace(get_model=get_model, get_inputs=get_inputs)


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function).parameters)


def _as_call(inputs: Any) -> Call:
    if isinstance(inputs, Call):
        return inputs
    if isinstance(inputs, list | tuple):
        return Call(tuple(inputs), {})
    if isinstance(inputs, torch.Tensor):
        return Call((inputs,), {})
    if hasattr(inputs, "keys"):
        return Call((), dict(inputs))
    raise TypeError(f"inputs must be a list or a dict of keywords, not {type(inputs).__name__}")
