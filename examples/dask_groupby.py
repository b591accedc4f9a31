"""One profile of a dataframe job on every worker of a Dask cluster.

It needs `pip install 'profcore[dask]' 'dask[dataframe]'`.
Run it with `PROFCORE=1 python examples/dask_groupby.py`.
"""

import dask.datasets
from distributed import Client, LocalCluster

import profcore.dask


def spread(partition):
    return partition.assign(spread=partition.x.rolling(50).quantile(0.9), key=partition.id % 7)


def main():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, Client(cluster) as client:
        frame = dask.datasets.timeseries(end="2000-01-21", freq="250ms", seed=1)
        with profcore.dask.profile(client, "groupby") as session:
            result = frame.map_partitions(spread).groupby("key").spread.mean(split_out=1).compute()
    print(result.sort_index().head())
    if session.profile:
        print(session.profile.report(group_by="task", min_percent=3))
    else:
        print("Profiling is off. Run this again with PROFCORE=1.")


if __name__ == "__main__":
    main()
