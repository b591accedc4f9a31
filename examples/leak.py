"""Three lines use memory, and only one of them leaks.

Run it with `PROFCORE=1 python examples/leak.py`.
"""

import json
import zlib

import profcore

seen = []


def make_request(number):
    return json.dumps([{"id": number, "item": item} for item in range(500)])


def handle(request):
    orders = json.loads(request)
    seen.append(request.encode())
    return len(orders)


def back_up():
    return zlib.crc32(b"".join(seen))


with profcore.profile("requests", memory=True) as session:
    handled = sum(handle(make_request(number)) for number in range(3000))
    back_up()
print(session.profile.report() if session.profile else handled)
