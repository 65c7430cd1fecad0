"""One varied input of a kernel, as what was done to its example. Plain data."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

Place = tuple[int, int]  # an argument, by its place among the call's leaves, and an axis of it
NUMBER = -1  # as the axis of an argument that is an int


@dataclass(frozen=True)
class Size:
    """Dimensions and int arguments that change together, and keep their ratios."""

    places: tuple[Place, ...]
    given: int  # the greatest common divisor of their sizes in the example
    value: int  # what takes its place
    step: int = 1  # the reference takes only multiples of this
    # The reference does not need these to change too, and a kernel may or may not.
    optional: tuple[Place, ...] = ()


@dataclass(frozen=True)
class KernelInput:
    """With the defaults, it is the example."""

    sizes: tuple[Size, ...] = ()
    follows: bool = True  # the optional places of the sizes change too
    seed: int = 0  # of the values. With 0, a tensor of the example's shape has the example's
    values: tuple[tuple[int, str], ...] = ()  # arguments, each with a change of its values
    written: tuple[tuple[int, str], ...] = ()  # arguments, each with Python that makes its values
    layouts: tuple[tuple[int, str], ...] = ()
    backward: bool = False
    differentiable: tuple[int, ...] = ()  # the arguments that then need gradients
    declined: tuple[str, ...] = ()  # the gradients of weights that the kernel does not offer
    gradient_layout: str = ""
    earlier: int = 0  # how many calls with other values come first
    rounds: int = 1  # how often all its calls are made, for a kernel that is wrong now and then
    same_memory: bool = False  # their tensors are filled anew for each call
    before: KernelInput | None = None  # a call of another form that comes first
    moved: tuple[str, ...] = ()  # constant weights
    garbage_inputs: bool = True  # around them. Else there are zeros
    garbage_outputs: bool = True

    def resized(self, values: dict[int, int]) -> KernelInput:
        """`values` go by the place of their size in `sizes`."""
        sizes = (replace(x, value=values.get(i, x.value)) for i, x in enumerate(self.sizes))
        return replace(self, sizes=tuple(sizes))

    def near(self, values: dict[int, int]) -> KernelInput:
        """The same, but a value that is no multiple of its step becomes an odd multiple."""

        def fitted(value: int, step: int) -> int:
            return value if value % step == 0 else step * (math.ceil(value / step) | 1)

        return self.resized({i: fitted(x, self.sizes[i].step) for i, x in values.items()})

    @property
    def key(self) -> str:
        return repr(self)

    @property
    def size(self) -> tuple[int, ...]:
        """The one definition of smaller: what is unusual about it, and then its sizes."""
        calls = self.earlier + bool(self.before) + self.same_memory
        traits = len(self.values) + len(self.layouts) + len(self.moved) + bool(self.gradient_layout)
        garbage = self.garbage_inputs + self.garbage_outputs
        sizes = sum(x.value for x in self.sizes)
        written = len(self.written) + (len(self.before.written) if self.before else 0)
        return calls + traits + self.backward + garbage, sizes, -written
