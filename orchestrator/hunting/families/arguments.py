"""Any operator, with arguments off the beaten path."""

from orchestrator.hunting.draft import Draft
from orchestrator.hunting.forms import layers, movement, pointwise, reductions
from orchestrator.hunting.operands import Operands

FORMS = [
    *pointwise.FUNCTIONS,
    *pointwise.ACTIVATIONS,
    *reductions.REDUCTIONS,
    *movement.VIEWS,
    *movement.INDEXING,
    *movement.FACTORIES,
    *layers.CONVOLUTIONS,
    *layers.POOLING,
    *layers.NORMS,
    *layers.PRODUCTS,
    *layers.LOSSES,
]


def write(draft: Draft) -> None:
    operands = Operands.usual(draft)
    for _ in draft.choices.steps(1, 2):
        operands.finish(operands.apply(FORMS))
