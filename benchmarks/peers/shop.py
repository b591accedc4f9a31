"""A small FastAPI service: `shop.py VARIANT DESCRIPTOR`. It says what its threads' clocks show."""

import asyncio
import json
import os
import socket
import sys
import time
from collections import Counter

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

api = FastAPI()
clocks = Counter()


class Line(BaseModel):
    sku: str
    count: int
    price: float


class Order(BaseModel):
    id: int
    lines: list[Line]
    total: float


def order(id):
    lines = [Line(sku=f"sku-{id + n}", count=n, price=n * 1.25) for n in range(20)]
    return Order(id=id, lines=lines, total=sum(line.count * line.price for line in lines))


@api.get("/orders/{id}")
async def get_order(id: int) -> Order:
    await asyncio.sleep(0)
    return order(id)


@api.get("/invoices/{id}")
def get_invoice(id: int) -> Order:
    return order(id)


def work(route, rounds):
    start = time.thread_time()
    for n in range(rounds):
        json.loads(order(n).model_dump_json())
    clocks[route] += time.thread_time() - start


@api.get("/async/{rounds}")
async def in_loop(rounds: int):
    for _ in range(2):
        work("/async/{rounds}", rounds // 2)
        await asyncio.sleep(0)


@api.get("/sync/{rounds}")
def in_thread(rounds: int):
    work("/sync/{rounds}", rounds)


@api.get("/clocks")
async def get_clocks():
    return clocks


variant, app = sys.argv[1], api
if variant == "profcore":
    import profcore

    app = profcore.web.ASGIMiddleware(api)
elif variant == "pyroscope":
    import pyroscope

    pyroscope.configure(application_name="shop", server_address=os.environ["SHOP_SERVER"])
config = uvicorn.Config(app, access_log=False, log_level="error", timeout_keep_alive=600)
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
