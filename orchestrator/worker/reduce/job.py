"""One reduction: write the failure as a script, cut its graph down, and then its source."""

from __future__ import annotations

from functools import partial

from orchestrator.model.requests import Reduce
from orchestrator.worker.formats import format_of
from orchestrator.worker.processes.standby import StandbyFork
from orchestrator.worker.reduce.graph_phase import GraphPhase
from orchestrator.worker.reduce.kernel_phase import reduce_kernel
from orchestrator.worker.reduce.narrowing import for_reduction
from orchestrator.worker.reduce.progress import Progress
from orchestrator.worker.reduce.source_phase import reduce_source
from orchestrator.worker.scripts.inlining import CannotInline

FROM_FILES = "repro.py loads the case from the zip's files"


def run(request: Reduce) -> None:
    request = for_reduction(request)
    progress = Progress(request, format_of(request.trial).subject(request))
    failure = progress.record.failure
    has_source = _publish_unreduced(progress)
    if kernel := progress.subject.kernel():
        reduce_kernel(progress, kernel)
        return
    if not progress.record.searched:
        return
    cuts_source = has_source and failure.reducible and not failure.overruns
    # Capturing a graph loads the case here, and its settings would reach every probe of its source.
    clean = StandbyFork(partial(reduce_source, progress)) if cuts_source else None
    graphs = GraphPhase(progress)
    finished = graphs.run()
    if not (clean and finished):
        graphs.conclude(finished)
        return
    if graphs.search:
        graphs.conclude(finished)
    if (left := graphs.left_for_source()) is not None:
        clean.run(left)
    else:
        progress.update(is_plain_graph=True)


def _publish_unreduced(progress: Progress) -> bool:
    """From the case's files, and then as one script. False if it cannot be written as one.

    The first stays, for the host to fall back on if the second does not show the bug.
    """
    subject, failure = progress.subject, progress.record.failure
    progress.publish(partial(subject.write_reproducer, None), failure)
    if (source := subject.whole_code()) is None:
        return False
    progress.update(notes=(f"{FROM_FILES}: as one script it was not seen to show the bug",))
    try:
        progress.publish(partial(source.write_reproducer, source.start()), failure, notes=())
    except Exception as error:
        # Whatever stops the inlining, the graphs may still be reduced.
        reason = error if isinstance(error, CannotInline) else f"inlining broke: {error!r}"
        progress.update(notes=(f"{FROM_FILES}, since {reason}",))
        return False
    return True
