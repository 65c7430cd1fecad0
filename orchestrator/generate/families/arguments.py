"""Any operator, with arguments off the beaten path."""

from orchestrator.generate.families.builder import TemplateBuilder
from orchestrator.generate.families.calls import layers, movement, pointwise, reductions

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


def write(builder: TemplateBuilder) -> None:
    for _ in range(builder.between(1, 2)):
        builder.output(builder.write(FORMS))
