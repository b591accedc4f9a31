"""The losses that only a cluster's profile can have, with their remedies."""

from profcore.analyze.causes import capture

WORKER_LACKS_US = capture(
    "worker-not-profiled",
    "{who} is missing: it could not import the client's version of profcore ({reason}). Run "
    "pip install 'profcore[dask]=={version}' in its environment.",
)
WORKER_REFUSED = capture(
    "worker-not-profiled",
    "{who} is missing: it could not record ({reason}). Remove that cause, and restart it.",
)
WORKER_UNHEARD = capture(
    "worker-not-profiled",
    "{who} is missing: it did not answer during the block. It may have been starting, stopped, "
    "or held up by a task that keeps the GIL. See its log, or raise timeout.",
)
SCHEDULER_LOST = capture(
    "worker-not-profiled",
    "The scheduler could not be reached ({reason}), so workers may be missing or cut short. Keep "
    "the client and the cluster open until the block has ended, or raise timeout.",
)
WORKER_DIED = capture(
    "process-cut-short",
    "{who} left the cluster without its last hand-in, so its last seconds may be missing. Lower "
    "interval to lose less. If it was killed, profcore.load() reads all of it from {spool} there.",
)
WORKER_CLOSED = capture(
    "process-cut-short",
    "{who} was retired or restarted during the block. It handed in all that it had recorded, so "
    "nothing needs to be done.",
)
WORKER_SILENT = capture(
    "process-cut-short",
    "{who} did not finish its last hand-in within {timeout:g} s, so its last seconds may be "
    "missing. It may be stopped, or held up by a task that keeps the GIL. Raise timeout.",
)
PIECE_LOST = capture(
    "samples-lost",
    "{who} could not hand in a part of its samples ({reason}). If nothing there ended profcore or "
    "removed its spool, this is a bug: report it.",
)
TASKS_UNKNOWN = capture(
    "tasks-not-labelled",
    "{who} runs a version of Dask whose tasks profcore cannot follow, so its samples have no "
    "task. Upgrade both.",
)
