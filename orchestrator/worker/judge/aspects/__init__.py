"""What is judged of a call. A new aspect is one module, and one line in ASPECTS."""

from orchestrator.worker.judge.aspects import errors, gradients, memory, state, survival, values

ASPECTS = [
    values.LAYOUT,
    values.VALUES,
    values.MUTATION,
    values.BUFFERS,
    gradients.GRADIENTS,
    memory.ALIASING,
    memory.STRIDES,
    survival.SURVIVAL,
    values.TYPES,
    state.PARAMETERS,
    state.STATE,
    errors.RAISES,
]
