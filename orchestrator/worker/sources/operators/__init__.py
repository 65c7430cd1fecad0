"""One operator on one sample of PyTorch's OpInfo database. An item is `operator-dtype-sample`."""

import re
from collections.abc import Sequence

from orchestrator.worker.sources._options import checked_names, choose, integer, unknown
from orchestrator.worker.sources.operators import database, selection
from orchestrator.worker.sources.operators.ranking import best_samples
from orchestrator.worker.sources.operators.text import render

ITEM = re.compile(r"(?P<operator>.+)-(?P<dtype>\w+)-(?P<index>\d+)")


@checked_names
def list_items(
    *,
    operators: Sequence[str] | None = None,
    dtypes: Sequence[str] | None = None,
    samples: int = 1,
    exclude: Sequence[str] = (),
    operator_list: str | None = None,
) -> list[str]:
    integer("samples", samples, least=1)
    chosen_dtypes = None if dtypes is None else choose("dtypes", dtypes, "dtype", database.DTYPES)
    items = [
        f"{name}-{dtype}-{sample.index}"
        for name in selection.operator_names(operators, exclude, operator_list)
        for dtype in selection.dtype_names(name, chosen_dtypes)
        for sample in best_samples(name, dtype, samples)
    ]
    if not items:
        raise ValueError("the options leave no sample: widen operators or dtypes, or exclude less")
    return items


def case_text(item: str) -> str:
    parts = ITEM.fullmatch(item)
    if parts is None:
        raise ValueError(f'expected an item such as "add-float32-3", got "{item}"')
    name, dtype, index = parts["operator"], parts["dtype"], int(parts["index"])
    if name not in database.operators():
        raise unknown("operator", name, database.operators())
    if dtype not in database.DTYPES:
        raise unknown("dtype", dtype, database.DTYPES)
    if not database.supports(name, dtype):
        raise ValueError(f"{name} does not take {dtype} in this version of torch")
    samples = database.samples(name, dtype, count=index + 1)
    if index >= len(samples):
        raise ValueError(f"{name} has only {len(samples)} {dtype} samples in this version of torch")
    return render(samples[index])


def preload() -> None:
    database.operators()
