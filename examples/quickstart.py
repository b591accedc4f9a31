"""Python, the standard library's C code and a second thread, in one profile.

Run it with `PROFCORE=1 python examples/quickstart.py`.
"""

import json
import random
import threading
import zlib

import profcore


def make_order(number):
    return {"id": number, "city": f"city-{number % 500}", "price": random.random()}


def rank(order):
    return order["city"], -order["price"]


def archive(text):
    return zlib.compress(text.encode())


def main():
    orders = list(map(make_order, range(200_000)))
    archiver = threading.Thread(target=archive, args=(json.dumps(orders),), name="archiver")
    archiver.start()
    orders.sort(key=rank)
    archiver.join()


if __name__ == "__main__":
    with profcore.profile("quickstart") as session:
        main()
    if session.profile:
        print(session.profile.report())
    else:
        print("Profiling is off. Run this again with PROFCORE=1.")
