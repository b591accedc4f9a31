"""A job that runs on polars' own threads: PROFCORE=1 python examples/polars_orders.py"""

import polars as pl

import profcore


def make_orders(count):
    number = pl.int_range(count, eager=True)
    return pl.DataFrame({"user": number.hash(1) % 200_000, "price": number.hash(2) % 9999 / 100})


def best_users(orders):
    by_user = orders.group_by("user").agg(pl.col("price").median())
    return by_user.top_k(10, by="price")


def dearest(orders):
    return orders.sort("price").tail(10)


with profcore.profile("orders") as session:
    orders = make_orders(6_000_000)
    best_users(orders)
    dearest(orders)
if session.profile:
    print(session.profile.report())
