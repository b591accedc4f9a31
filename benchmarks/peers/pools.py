"""Queries that run on a library's own threads. Each prepares itself, and returns the query."""


def columns(rows):
    import numpy as np

    dice = np.random.default_rng(0)
    return {"key": dice.integers(0, rows // 10, rows), "value": dice.random(rows)}


def polars(rows=500_000):
    """polars (rayon)"""
    import polars as pl

    frame = pl.DataFrame(columns(rows))
    return lambda: frame.group_by("key").agg(pl.col("value").median())


def short_polars():
    """polars, queries of 2 ms"""
    query = polars(40_000)
    return lambda: [query() for _ in range(10)]


def arrow():
    """Arrow"""
    import pyarrow as pa

    table = pa.table(columns(1_500_000))
    return lambda: table.group_by("key").aggregate([("value", "mean")])


def duckdb():
    """DuckDB"""
    import duckdb

    database = duckdb.connect()
    database.execute("create table t as select hash(i) % 99999 k, i from range(1000000) r(i)")
    return lambda: database.execute(
        "select max(m) from (select avg(i) m from t group by k)"
    ).fetchall()


def openblas():
    """NumPy (OpenBLAS)"""
    matrix = columns(810_000)["value"].reshape(900, 900)
    return lambda: matrix @ matrix


def torch():
    """PyTorch (OpenMP)"""
    import torch
    from torch import nn

    layers = nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(3600, 10)
    model, images, classes = (
        nn.Sequential(*layers),
        torch.randn(64, 3, 32, 32),
        torch.arange(64) % 10,
    )
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), classes).backward()
        optimizer.step()

    return lambda: [step() for _ in range(3)]


WORKLOADS = {each.__name__: each for each in (polars, short_polars, arrow, duckdb, openblas, torch)}
