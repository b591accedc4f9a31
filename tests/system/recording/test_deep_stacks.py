"""Of a deep stack only the changes are copied and unwound. No frame of an earlier one remains."""

from pathlib import Path

import pytest
from helpers.compiling import compile_library
from helpers.samples import names, samples_in

SETUP = """
    import ctypes, _ctypes, random

    threading.stack_size(8 << 20)  # musl's default is 128 KiB.

    def wander(library, seconds, seed=0):
        rng, path = random.Random(seed), bytearray(b"l" * 150)
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            path[rng.randrange(100)] ^= ord("l") ^ ord("r")
            library.follow(bytes(path[: rng.choice([20, 100, 150, 150, 150])]))
"""


def build(run, name, even="even", odd="odd", room="500"):
    flags = [f"-DEVEN={even}", f"-DODD={odd}", f"-Dleft={name}_left", f"-Dright={name}_right"]
    flags.append(f"-DROOM={room}")
    compile_library(run.cwd / f"lib{name}.so", Path(__file__).with_name("paths.c"), flags=flags)


@pytest.mark.core
@pytest.mark.parametrize(
    ("threads", "room"),
    [(1, "500"), (12, "500"), (1, "3000"), (2, "2000+rights%3*64")],
    ids=["one", "many", "large frames", "frames of varying size"],
)
def test_a_change_at_any_depth_shows(run, threads, room):
    build(run, "aaa", room=room)
    body = f"""
        library = ctypes.CDLL("./libaaa.so")
        threads = [
            threading.Thread(target=wander, args=[library, 0.5 / {threads}, seed])
            for seed in range({threads})
        ]
        for thread in threads: thread.start()
        wander(library, 0.1)
        for thread in threads: thread.join()
        """
    profile = run.record(body, setup=SETUP, options="rate=4000").profile
    for parity, leaf in enumerate(["even", "odd"]):
        for sample in samples_in(profile, leaf):
            lefts, rights = map(names(sample).count, ["aaa_left", "aaa_right"])
            assert lefts + rights in (20, 100, 150) and rights % 2 == parity
            assert sample.complete and names(sample, "python")[-1] == "wander"


def test_equal_bytes_in_another_library_get_its_names(run):
    for name in "aaa", "bbb":
        build(run, name, even=f"{name}_leaf")
    body = """
        for name in ["aaa", "bbb"] * 20:
            library = ctypes.CDLL(f"./lib{name}.so")
            for _ in range(5):
                library.follow(b"l" * 100)
            _ctypes.dlclose(library._handle)
        """
    profile = run.record(body, setup=SETUP).profile
    for name in "aaa", "bbb":
        assert all(
            names(s).count(f"{name}_left") == 100 for s in samples_in(profile, f"{name}_leaf")
        )


def test_return_addresses_that_are_left_in_a_large_frame_are_no_frames(run):
    build(run, "aaa")
    body = """
        library, end = ctypes.CDLL("./libaaa.so"), time.thread_time() + 0.6
        while time.thread_time() < end:
            library.follow_then_cover(b"l" * 150)
        """
    profile = run.record(body, setup=SETUP, options="rate=4000").profile
    for sample in samples_in(profile, "odd"):
        assert names(sample)[-3:] == ["cover", "covered", "odd"]
        assert "aaa_left" not in names(sample)
    # Those from before the collector has noticed, in one or two of its passes.
    unknown = [s for s in profile.samples if "[native frames unknown]" in names(s)]
    assert unknown and unknown[-1].time_ns < samples_in(profile, "odd")[-1].time_ns
    assert all(names(sample, "python") == ["<module>"] for sample in unknown)
