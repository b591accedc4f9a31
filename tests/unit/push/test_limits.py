"""What is pushed stays within a server's limits, and what waits within the queue's."""

import threading
import time
from functools import partial

from helpers.made import Maker, python
from helpers.sink import otlp_profile, otlp_seconds, pyroscope_series
from programs.processes import wait_until

from profcore.reader.push import otlp, pyroscope
from profcore.reader.push.batches import Labeller, batches_of, within_limits
from profcore.reader.push.sender import Sender

RESOURCE = {"service.name": "shop"}


def bodies(maker, protocol=otlp, labeller=None, resource=RESOURCE):
    (batch,) = batches_of([maker.profile()._tables], labeller or Labeller())
    return list(within_limits(batch, partial(protocol.encode, resource=resource)))


def test_threads_and_tasks_make_no_series():
    maker = Maker()
    for n in range(50):
        maker.add("main work", tid=n + 1, thread=f"thread-{n}", task=f"Task-{n}")
    (sample,) = otlp_profile(*bodies(maker)).samples
    assert (sample.labels, sample.value) == ({}, 50_000_000)


def test_past_1000_values_of_a_label_the_rest_are_folded_and_counted():
    maker, labeller = Maker(), Labeller()
    for n in range(1200):
        maker.add("work", labels={"user": str(n)})
    seconds = otlp_seconds(bodies(maker, labeller=labeller), "work", "user")
    assert len(seconds) == 1001 and seconds["[other]"] == 0.2
    assert labeller.folded == {"user": 200}


def test_a_large_interval_is_split_and_a_deep_stack_is_cut():
    maker = Maker()
    for n in range(17_000):
        maker.add([python("main"), python(f"f{n}")])
    maker.add([python("main"), *(python(f"deep{n}") for n in range(1500))])
    profiles = list(map(otlp_profile, bodies(maker)))
    assert len(profiles) > 1 and all(len(p.samples) <= 16_000 for p in profiles)
    samples = [sample for profile in profiles for sample in profile.samples]
    assert sum(sample.value for sample in samples) == 17_001_000_000
    assert 900 < max(len(sample.stack) for sample in samples) <= 1000


def test_pyroscope_gets_only_names_that_it_takes():
    maker = Maker().add("work", labels={"service_name": "mine", "__name__": "x", "1 ü": "y"})
    resource = RESOURCE | {"a.b": "1", "a_b": "2", "__type__": "3"}
    resource |= {f"k{n}": "v" for n in range(40)}
    series = pyroscope_series(*bodies(maker, pyroscope, resource=resource))
    assert len(series.labels) + 17 <= 30 and "a_b" not in series.labels
    assert (series.labels["__name__"], series.labels["service_name"]) == ("process_cpu", "shop")
    for name in b"label_service_name", b"label___name__", b"label_1__":
        assert name in series.pprof


def test_a_full_queue_drops_its_oldest_requests_and_counts_them():
    sent, may_answer = [], threading.Event()
    sender = Sender(lambda body: sent.append(int(body)) or (may_answer.wait() and None))
    sender.put(b"0", 1)
    wait_until(lambda: sent)
    for n in range(1, 200):
        sender.put(b"%d" % n, 1)
    assert sender.take_state() == (20, 180, "it answers too slowly")
    may_answer.set()
    sender.hurry()
    sender.finish(time.monotonic() + 100)
    assert sent == [0, *range(21, 200)]
