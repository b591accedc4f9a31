"""`allocated`, `live` and `peak`, against amounts that are known."""

import pytest
from helpers.samples import codes, names, samples_in
from helpers.tolerances import KiB, MiB, about_bytes

import profcore

WAYS = "malloc calloc realloc reallocarray posix_memalign aligned_alloc memalign valloc strndup new"
HEAP_CODES = {"heap-incomplete", "heap-hook-removed", "allocator-not-covered"}


def amounts(profile, name):
    return tuple(profile.event(event).total(name) for event in ("allocated", "live", "peak"))


@pytest.mark.core
def test_a_leak_a_spike_and_garbage_are_told_apart(run):
    setup = """
        def garbage():
            for _ in range(20):
                objects(MiB)
        def in_thread():
            kept.append(keep(8 * MiB))
        """
    body = """
        kept = [keep(8 * MiB)]
        spike(100 * MiB)
        garbage()
        thread = threading.Thread(target=in_thread, name="keeper")
        thread.start(), thread.join()
        allocators().via_malloc(1000, 8 * KiB)
        """
    profile = run.record(body, setup=setup).profile
    assert profile.events == ("allocated", "live", "peak", "resident")
    assert not codes(profile) & HEAP_CODES
    exact = pytest.approx(100 * MiB, abs=64 * KiB)
    assert amounts(profile, "spike") == (exact, 0, exact)
    assert amounts(profile, "keep") == (*[about_bytes(16 * MiB)] * 2, about_bytes(8 * MiB))
    assert amounts(profile, "garbage") == (about_bytes(20 * MiB), about_bytes(0), 0)
    assert amounts(profile, "via_malloc") == (*[about_bytes(8000 * KiB)] * 2, 0)
    live = profile.event("live")
    assert live.unit == "bytes"
    assert {sample.thread_name for sample in samples_in(live, "in_thread")} == {"keeper"}
    assert all(sample.complete for sample in live.samples)
    for sample in samples_in(live, "via_malloc"):
        assert names(sample)[-1] == "via_malloc" and "<module>" in names(sample)


@pytest.mark.parametrize("size", [128, 40 * KiB])
def test_each_way_to_allocate_counts_once(run, size):
    count = 8 * MiB // size
    body = f"""
        for way in {WAYS.split()}:
            getattr(library, "via_" + way)({count} // (16 if way == "valloc" else 1), {size})
        hand_over(held=session.snapshot())
        library.release_all()
        """
    result = run.record(body, setup="library = allocators()")
    for way in WAYS.split():
        truth = about_bytes(count // (16 if way == "valloc" else 1) * size)
        assert amounts(result.held, f"via_{way}") == (truth, truth, truth), way
        assert amounts(result.profile, f"via_{way}") == (truth, 0, truth), way


@pytest.mark.core
def test_a_block_that_python_passes_on_to_malloc_counts_once(run):
    setup = """
        def large():
            return [bytes(2 * KiB) for _ in range(8 * KiB)]
        def appending():
            text = bytearray()
            for _ in range(4 * KiB):
                text += PAGE
            return text
        PAGE = bytes(4 * KiB)
        """
    body = "kept = large(), appending(); hand_over(capacity=sys.getsizeof(kept[1]))"
    result = run.record(body, setup=setup)
    assert amounts(result.profile, "large") == (about_bytes(16.3 * MiB),) * 3
    assert result.profile.event("live").total("appending") == about_bytes(result.capacity)


def test_a_block_that_shrinks_keeps_its_share(run):
    body = "library.via_malloc(8, 4 * MiB); library.shrink_all(MiB)"
    profile = run.record(body, setup="library = allocators()").profile
    live = profile.event("live")
    assert live.total("via_malloc") + live.total("shrink_all") == about_bytes(8 * MiB)
    assert profile.event("allocated").total("shrink_all") == 0
    assert profile.event("peak").total("via_malloc") == 32 * MiB


def test_a_loop_of_large_blocks_is_thinned_without_bias_or_a_false_peak(run):
    body = "library.churn(3_000_000, 256 * KiB); library.via_malloc(4, MiB)"
    profile = run.record(body, setup="library = allocators()", PROFCORE_MEMORY_INTERVAL="").profile
    weights = [sample.weight for sample in samples_in(profile.event("allocated"), "churn")]
    assert len(weights) < 100_000
    error = sum(weight**2 for weight in weights) ** 0.5
    assert sum(weights) == pytest.approx(3_000_000 * 256 * KiB, abs=5 * error)
    assert profile.event("peak").total() < 16 * MiB
    assert profile.event("live").total("churn") == 0
    assert not codes(profile) & HEAP_CODES


def test_address_space_is_not_heap(run):
    body = "library.map_and_touch(1 << 30, 0); import mmap; mapped = mmap.mmap(-1, 1 << 30)"
    profile = run.record(body, setup="library = allocators()").profile
    assert profile.event("allocated").total() < 4 * MiB


def test_numpy_and_arrow_are_covered_when_they_are_loaded_in_the_window(run):
    setup = """
        def array(): return numpy.empty(40 * MiB, "u1")
        def zeros(): return numpy.zeros(30 * MiB, "u1")
        def buffer(): return pyarrow.allocate_buffer(20 * MiB)
        """
    body = "import numpy, pyarrow; kept = array(), zeros(), buffer(); buffer(); array()"
    profile = run.record(body, setup=setup, PROFCORE_MEMORY_INTERVAL="").profile
    live, allocated = profile.event("live"), profile.event("allocated")
    for name, size, calls in ("array", 40, 2), ("zeros", 30, 1), ("buffer", 20, 2):
        assert live.total(name) == pytest.approx(size * MiB, abs=2 * MiB), name
        assert allocated.total(name) == pytest.approx(calls * size * MiB, abs=2 * MiB), name


def test_a_thread_of_c_that_has_ended_keeps_its_blocks(run):
    body = "library.hold_in_thread(10, MiB)"
    result = run.record(body, setup="library = allocators()")
    samples = samples_in(result.profile.event("live"), "via_malloc")
    assert sum(sample.weight for sample in samples) == 10 * MiB
    assert all(sample.tid != result.pid and sample.complete for sample in samples)


@pytest.mark.core
def test_windows_hold_their_own_blocks_and_hooks_last_no_longer(run):
    result = run("""
        from processes import wait_until
        library = allocators()
        with profcore.profile(enabled=True, memory=False) as plain:
            hand_over(hooked=library.is_hooked())
        before = keep(8 * MiB)
        with profcore.profile(enabled=True) as first:
            del before
            library.via_malloc(4, MiB)
            with profcore.profile(enabled=True) as inner:
                spike(20 * MiB)
            spike(50 * MiB)
        wait_until(lambda: not library.is_hooked())
        with profcore.profile(enabled=True) as second:
            library.release_all()
            library.via_calloc(2, MiB)
        hand_over(**{name: globals()[name].profile for name in "plain first inner second".split()})
        """)
    assert not result.hooked and result.plain.events == ()
    assert result.first.event("live").total() == pytest.approx(4 * MiB, abs=512 * KiB)
    assert result.first.event("peak").total() == pytest.approx(54 * MiB, abs=512 * KiB)
    assert result.inner.event("peak").total() == pytest.approx(20 * MiB, abs=512 * KiB)
    assert amounts(result.second, None) == (pytest.approx(2 * MiB, abs=512 * KiB),) * 3


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_has_a_heap_and_a_peak_of_its_own(run, method):
    setup = """
        import multiprocessing
        def work():
            globals().pop("inherited", None)
            globals()["kept"] = keep(6 * MiB)
            spike(30 * MiB)
        """
    body = f"""
        inherited = keep(10 * MiB)
        child = multiprocessing.get_context("{method}").Process(target=work)
        child.start(), child.join()
        hand_over(child=child.pid)
        """
    result = run.record(body, setup=setup)
    parent, child = (result.profile.filter(pid=pid) for pid in (result.pid, result.child))
    assert amounts(parent, "keep") == (about_bytes(10 * MiB),) * 3
    assert child.event("peak").total("keep") == about_bytes(6 * MiB)
    assert child.event("peak").total("spike") == about_bytes(30 * MiB)
    assert child.peak_rss > 36 * MiB
    assert not codes(result.profile) & HEAP_CODES


def test_a_killed_process_tells_what_was_live(run):
    source = """
        spike(80 * MiB)
        kept = keep(20 * MiB)
        last = bytearray(50 * MiB)
        burn(0.3)
        os.kill(os.getpid(), 9)
        """
    run(source, status=-9, PROFCORE="all", PROFCORE_OUTPUT="out.profcore")
    profile = profcore.load(run.cwd / "out.profcore")
    live = profile.event("live")
    assert live.total("keep") == about_bytes(20 * MiB)
    assert live.self_total("<module>") == about_bytes(50 * MiB)
    assert live.total("spike") == 0
    assert profile.peak_rss > 80 * MiB


def test_labels_tasks_and_scopes_reach_blocks(run):
    result = run("""
        import asyncio
        async def request(size, **options):
            with profcore.profile(enabled=True, scope="task") as session:
                with profcore.labels(size=size):
                    await asyncio.sleep(0.01)
                    kept.append(bytearray(size * MiB))
                    await asyncio.sleep(0.01)
            return session
        async def main():
            return await asyncio.gather(request(10), request(20))
        kept = []
        hand_over(profiles=[session.profile for session in asyncio.run(main())])
        """, PROFCORE="1")  # fmt: skip
    for profile, size in zip(result.profiles, (10, 20), strict=True):
        assert profile.event("live").total() == about_bytes(size * MiB)
        labelled = profile.filter(labels={"size": str(size)})
        assert labelled.event("peak").total() == about_bytes(size * MiB)


def test_two_snapshots_differ_by_the_leak_alone(run, cli):
    setup = """
        def leak(): leaked.append(objects(200 * KiB))
        def handle():
            for _ in range(20):
                leak(), objects(MiB)
        leaked = []
        """
    body = """
        cache = keep(30 * MiB)
        for name in "ab":
            handle()
            session.snapshot().save(f"{name}.profcore")
        """
    run.record(body, setup=setup)
    before, after = (profcore.load(run.cwd / f"{name}.profcore").event("live") for name in "ab")
    grown = {change.name: change for change in profcore.diff(before, after).regressions(5)}
    assert grown["leak"].total.delta == about_bytes(4000 * KiB)
    assert "keep" not in grown
    words = "diff", "a.profcore", "b.profcore", "--event", "live", "--fail-above"
    assert "leak" in cli(*words, "5", status=1).stdout
    cli(*words, "25")
