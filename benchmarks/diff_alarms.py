"""How often `profcore.diff` raises an alarm on equal runs, and how often it finds a regression.

    python benchmarks/diff_alarms.py [ROUNDS]

Each round records the same fixed work twice, and once more with `count_words` doing twice as much.
"""

import hashlib
import random
import re
import statistics
import sys
from collections import Counter

import profcore

THRESHOLDS = (0, 5, 10, 20)
NUMBERS = random.Random(1).sample(range(10**6), 50_000)
TEXT = " ".join(map(str, NUMBERS))


def count_words(times):
    for _ in range(times):
        lengths = {}
        for word in TEXT.split():
            lengths[len(word)] = lengths.get(len(word), 0) + 1


def sort_numbers():
    sorted(NUMBERS)


def match_text():
    re.findall(r"\b1\d*7\b", TEXT)


def hash_text():
    hashlib.sha512(TEXT.encode() * 10).digest()


def record(counts):
    with profcore.profile(enabled=True) as session:
        for _ in range(15):
            count_words(counts)
            sort_numbers()
            match_text()
            hash_text()
    return session.profile


def main(rounds):
    alarms, found, drifts, seeded = Counter(), Counter(), [], []
    record(1)
    for _ in range(rounds):
        before = record(1)
        equal, slower = profcore.diff(before, record(1)), profcore.diff(before, record(2))
        drifts.append(abs(equal.total.delta_seconds) / equal.total.before_seconds)
        seeded.append(before.total_seconds("count_words") / before.total_seconds())
        for percent in THRESHOLDS:
            alarms[percent] += bool(equal.regressions(percent))
            found[percent] += any(c.name == "count_words" for c in slower.regressions(percent))
    print(
        f"runs of {before.total_seconds():.2f} s; the regression adds {statistics.mean(seeded):.0%}"
    )
    print(
        f"equal runs differ by {statistics.median(drifts):.1%} (median), {max(drifts):.1%} (most)"
    )
    print("threshold  false alarms  regression found")
    for percent in THRESHOLDS:
        print(f"{percent:8}%  {alarms[percent]:6} of {rounds}  {found[percent]:10} of {rounds}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 30)
