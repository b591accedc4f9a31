"""One window around a pool gives one profile of all its workers.

Run it with `PROFCORE=1 python examples/process_pool.py`.
"""

import hashlib
from concurrent.futures import ProcessPoolExecutor

import profcore


def find_nonce(block):
    nonce = 0
    while not hashlib.sha256(f"{block}:{nonce}".encode()).hexdigest().startswith("0000"):
        nonce += 1
    return nonce


if __name__ == "__main__":
    with profcore.profile("mining") as session, ProcessPoolExecutor(3) as pool:
        nonces = list(pool.map(find_nonce, range(12)))
    print(session.profile.report() if session.profile else nonces)
