"""perf's command line and environment."""

import sys

from profcore.options import real
from profcore.options.perf_flags import CLOCK_EVENT, parse_flags
from profcore.record.perf.child import ACK_FD, CONTROL_FD

_MANAGED = (
    "--clockid=CLOCK_MONOTONIC",
    # Without these, stopping takes a second and copies libraries to ~/.debug.
    *("--no-buildid", "--no-buildid-cache", "--no-bpf-event"),
    *("--delay=-1", f"--control=fd:{CONTROL_FD},{ACK_FD}"),
)
# perf's default takes all the memory that a user may lock, which the sampler's events need too.
_RING_SIZE = "256K"
_PRIVILEGED_DWARF_RING_SIZE = "4M"


class Features:
    """What perf and the kernel turn out to have. Distributions backport, so versions do not say."""

    def __init__(self) -> None:
        self.build_ids = True
        """`--buildid-mmap`, from perf and Linux 5.12. Without it, libraries are known by inode."""
        self.named_commands = True
        """`ping`, `evlist` and `enable NAME`, which came with perf 5.12 too."""

    def learn(self, words: str) -> bool:
        """Takes in what a perf said as it failed. Returns whether to try again."""
        is_old_perf = "unknown option `buildid-mmap'" in words
        if self.build_ids and (is_old_perf or "no support to record build id" in words):
            self.build_ids, self.named_commands = False, not is_old_perf
            return True
        return False


class Plan:
    def __init__(
        self,
        flags: tuple[str, ...],
        rate: int,
        limit_mb: int,
        kernel: bool,
        parents: dict[int, int],
    ) -> None:
        self.flags, self.rate, self.limit_mb = flags, rate, limit_mb
        self.kernel = kernel
        """Whether to ask for kernel call chains."""
        self.parents = parents
        """The descendants that already live and are to be recorded too, each with its parent."""


def find_perf() -> str | None:
    search_path = real.getenv("PATH")
    for directory in ("/bin:/usr/bin" if search_path is None else search_path).split(":"):
        path = real.join(directory, "perf")
        if real.kind_of(path) == real.S_IFREG and real.access(path, real.posix.X_OK):
            return path
    return None


def _highest_frequency() -> int:
    """The kernel refuses more, and lowers this limit by itself. The sampler tells of that."""
    try:
        return int(real.read_part("/proc/sys/kernel/perf_event_max_sample_rate", 0, 32))
    except (OSError, ValueError):
        return sys.maxsize


def arguments(plan: Plan, features: Features, data_path: str) -> list[str]:
    """What follows `perf` on its command line."""
    rate, kernel = plan.rate, plan.kernel
    options = parse_flags(plan.flags)
    given = dict(options)
    call_graph = "fp"
    words = []
    for name, value in options:
        if name == "no-call-graph" or (name == "call-graph" and value in ("no", "none")):
            call_graph = ""
        elif name == "call-graph":
            call_graph = value or "fp"
        elif name != "g":
            dashes = "-" if len(name) == 1 else "--"
            words.append(f"{dashes}{name}" if value is None else f"{dashes}{name}={value}")

    # Just off a round rate, so as not to run in step with the kernel's tick.
    frequency = given.get("freq") or str(rate - 1 if rate >= 100 else rate)
    if frequency.isdecimal():
        frequency = str(min(int(frequency), _highest_frequency()))
    if "freq" not in given and "count" not in given:
        words.append(f"--freq={frequency}")
    own_rate = f",freq={frequency}" if frequency.isdecimal() else ""
    words.append(f"--event=cpu-clock/name={CLOCK_EVENT}{own_rate}/")

    if call_graph:
        words.append(f"--call-graph={call_graph}")
        if not kernel:
            words.append("--user-callchains")
    if "user-regs" not in given and (registers := _user_registers(call_graph)):
        words.append(f"--user-regs={registers}")
    if "mmap-pages" not in given:
        if not call_graph.startswith("dwarf"):
            words.append(f"--mmap-pages={_RING_SIZE}")
        elif real.geteuid() == 0 and kernel:
            words.append(f"--mmap-pages={_PRIVILEGED_DWARF_RING_SIZE}")
    if "max-size" not in given:
        words.append(f"--max-size={plan.limit_mb}M")
    if features.build_ids:
        words.append("--buildid-mmap")
    pids = ",".join(map(str, (real.getpid(), *plan.parents)))
    return ["record", *words, *_MANAGED, f"--pid={pids}", f"--output={data_path}"]


def _user_registers(call_graph: str) -> str | None:
    """They tell from where the kernel was entered, and for what. None leaves the choice to perf."""
    is_dwarf = call_graph.startswith("dwarf")
    if real.uname().machine != "aarch64":
        return None if is_dwarf else "ip,sp,di,dx"
    # With SVE, perf's own choice for DWARF includes vg, which the kernel refuses to a clock event.
    numbers = range(30) if is_dwarf else (8, 2)
    return "pc,sp,lr," + ",".join(f"x{number}" for number in numbers)


def environment() -> dict[bytes, bytes]:
    """The program's, less what would make perf join the run, read a configuration or translate."""
    inherited = {
        name: value
        for name, value in real.environ.copy().items()
        if not name.startswith((b"PROFCORE", b"_PROFCORE", b"DEBUGINFOD"))
    }
    return {**inherited, b"PERF_CONFIG": b"/dev/null", b"LC_ALL": b"C"}
