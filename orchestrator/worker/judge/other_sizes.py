"""Judge a compiled model at other sizes that it takes, since a file has no guards on them."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch.utils import _pytree as pytree

from orchestrator.model.fingerprint import HINT
from orchestrator.model.trials import Variation
from orchestrator.worker.compilers.base import OpenSizes
from orchestrator.worker.judge.examination import Examination
from orchestrator.worker.judge.runs import judge_runs
from orchestrator.worker.portable.case import Call
from orchestrator.worker.portable.unseen import RESIZED, resized

Sizes = tuple[tuple[int, int, int], ...]  # an input's place among the leaves, an axis and a size
MOST_TRIED = 12
MOST_GROWTH, ALWAYS_SMALL = 16, 1024  # of a size that is tried just past a bound
UNGUARDED = "the file takes a size that torch.export did not make its graph for ({})"


def judge_other_sizes(examination: Examination, varied: Variation) -> None:
    """Stops at the first that fails, and leaves it in the journal."""
    case, compiler, journal = examination.case, examination.compiler, examination.journal
    if examination.found or examination.changes_state or compiler.bare is None:
        return
    with journal.step("reference", "parse"):
        if not (open_sizes := compiler.open_sizes()).axes:
            return
        example, model = case.example()[0], examination.new_model()
    tried = 0
    for sizes in dict.fromkeys(_candidates(example, open_sizes)):
        case.resized, journal.position = sizes, (RESIZED, 0)
        journal.note_variation(replace(varied, resized=sizes))
        if not _is_taken(examination, model, resized(example, sizes)):
            continue
        examination.spare_models = [model]
        judge_runs(examination, (RESIZED,))
        examination.spare_models = []
        if examination.found:
            _explain(examination, resized(example, sizes))
            return
        if (tried := tried + 1) == MOST_TRIED:
            break
    if not tried:
        examination.note("it leaves sizes open, but no other size was taken by both it and eager")


def _is_taken(examination: Examination, model: torch.nn.Module, call: Call) -> bool:
    """A size that it was not exported for may be refused, as long as that is loud."""
    case, compiler, journal = examination.case, examination.compiler, examination.journal
    assert compiler.bare
    journal.enter("reference", in_case=True)
    try:
        with case.casting():
            copy.deepcopy(call).on(model)
    except Exception:
        return False
    journal.enter("run")
    try:
        copy.deepcopy(call).on(compiler.bare)
    except Exception:
        journal.enter("reference", in_case=True)
        return compiler.guard_against(call) is None
    return True


def _explain(examination: Examination, call: Call) -> None:
    shapes = [list(x.shape) for x in pytree.tree_leaves(call) if torch.is_tensor(x)]
    examination.hints.append(f"{HINT}the inputs' shapes are {', '.join(map(str, shapes))}")
    if guard := examination.compiler.guard_against(call):
        examination.hints.append(f"; {UNGUARDED.format(guard[:200])}")


def _candidates(example: Call, open_sizes: OpenSizes) -> Iterator[Sizes]:
    """Each group of axes takes its turn at each kind of size, the likeliest to go wrong first."""
    leaves = pytree.tree_leaves(example)
    old = {
        (place, axis): leaves[place].shape[axis]
        for place, axis in open_sizes.axes
        if torch.is_tensor(leaves[place]) and axis < leaves[place].dim() and leaves[place].numel()
    }
    # Axes that have no name may still have to agree. Eager will tell.
    groups: dict[object, list[tuple[int, int]]] = {}
    for key, size in old.items():
        name = open_sizes.axes[key]
        for label in [name] if name else [(key[1], size), size]:
            groups.setdefault(label, []).append(key)
    rows = [(keys, _sizes_around(old[keys[0]], open_sizes.bounds)) for keys in groups.values()]
    for turn in range(max((len(sizes) for _, sizes in rows), default=0)):
        for keys, sizes in rows:
            if turn < len(sizes):
                yield tuple((*key, sizes[turn]) for key in keys)
    # One size may be derived from another, as n + 1 and 2 * n are.
    for factor, step in ((1, 1), (2, 0)) if len(groups) > 1 else ():
        yield tuple((*key, factor * size + step) for key, size in old.items())


def _sizes_around(size: int, bounds: frozenset[int]) -> list[int]:
    most = max(MOST_GROWTH * size, ALWAYS_SMALL)
    above = [x + 1 for x in sorted(bounds) if size <= x <= most][:2]
    below = [x - 1 for x in sorted(bounds) if 1 < x <= size][-1:]
    sizes = [size + 1, 1, *above, 2 * size + 3, *below, size - 1]
    return [x for x in dict.fromkeys(sizes) if x > 0 and x != size]
