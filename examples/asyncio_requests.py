"""Where one slow request among many spent its time: PROFCORE=1 python examples/asyncio_requests.py

The window covers the task that opens it and the tasks which that one creates, and no others.
"""

import asyncio
import json
import time

import profcore


async def fetch_user():
    await asyncio.sleep(0.1)


async def fetch_orders():
    await asyncio.sleep(0.3)
    return [{"order": number, "items": list(range(20))} for number in range(10_000)]


def write_audit_log():
    time.sleep(0.1)  # A blocking call: every other task waits too.


async def handle_request():
    async with profcore.profile("request", mode="wall", scope="task") as session:
        _, orders = await asyncio.gather(fetch_user(), fetch_orders())
        write_audit_log()
        json.dumps(orders)
    return session.profile


async def handle_health_checks():
    while True:
        await asyncio.sleep(0.01)


async def main():
    async with asyncio.TaskGroup() as group:
        others = group.create_task(handle_health_checks())
        profile = await group.create_task(handle_request(), name="GET /orders")
        others.cancel()
    return profile


if __name__ == "__main__":
    profile = asyncio.run(main())
    print(profile.tasks().report() if profile else "Set PROFCORE=1 to record.")
