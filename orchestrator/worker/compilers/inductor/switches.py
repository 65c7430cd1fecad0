"""The lines of Python that switch a part of Inductor off. The gate, repro.py and users run them."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from orchestrator.worker.compilers.inductor import private_switches as private
from orchestrator.worker.compilers.live import LiveScript
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.literals import literal

DECOMPOSITION, LOWERING = "decomposition:", "lowering:"


class _SwitchedOff:
    """Switches hold for a whole process, where a reference backend takes turns with the other."""

    names: tuple[str, ...] = ()
    untouched: private.Snapshot | None = None  # Inductor as it was with every part on


def known_parts(asked: Collection[str]) -> Collection[str]:
    """Patterns take seconds to load, so they are left out unless a name may be one."""
    names = {*private.SWITCHES, *private.pass_names()}
    names |= {DECOMPOSITION + name for name in private.decomposed_operators()}
    names |= {LOWERING + name for name in private.lowered_operators()}
    return names if names.issuperset(asked) else names | private.pattern_names()


def switch_off(names: tuple[str, ...]) -> None:
    """These and no others, from now on."""
    if names == _SwitchedOff.names:
        return
    if _SwitchedOff.untouched:
        _SwitchedOff.untouched.restore()
    _SwitchedOff.names, _SwitchedOff.untouched = names, private.Snapshot() if names else None
    script = LiveScript()
    script.add(*lines_for(names))
    script.run()


def write(script: Script, names: tuple[str, ...]) -> None:
    """The gate runs the same lines through `switch_off`."""
    if not script.is_live:
        script.add(*lines_for(names))


def workaround(names: Sequence[str]) -> str:
    return "\n".join(["# Before the first compile.", "import torch", *lines_for(names), ""])


def lines_for(names: Sequence[str]) -> list[str]:
    if not names:
        return []
    blocks, rest = [], []
    for name in names:
        if name in private.SWITCHES:
            blocks.append(private.SWITCHES[name].off)
        elif name.startswith(DECOMPOSITION):
            blocks.append(private.without_decomposition(name.removeprefix(DECOMPOSITION)))
        elif name.startswith(LOWERING):
            blocks.append(private.without_lowering(name.removeprefix(LOWERING)))
        else:
            rest.append(name)
    if passes := [name for name in rest if name in private.pass_names()]:
        blocks.append(private.without_passes(passes))
    if patterns := [name for name in rest if name not in passes]:
        blocks.append(private.without_patterns(patterns))
    lines = [line for block in blocks for line in block.strip().splitlines()]
    imports = dict.fromkeys(line for line in lines if line.startswith(("import ", "from ")))
    tag = literal(f" without {', '.join(names)}")
    lines = [*imports, *(line for line in lines if line not in imports)]
    lines.append(f"{private.CACHE_TAG} += {tag}  # cached graphs were made with it")
    return private.for_all_threads(lines)
