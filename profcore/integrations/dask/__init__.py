"""The parts of `profcore.dask`.

The client (`cluster`) registers two Dask plugins (`plugins`). In each process of the cluster they
start an `agent`, which records, labels samples by task (`tasks`), and publishes pieces of profile
as Dask events. The client collects those (`inbox`) and makes one profile of them (`join`).
"""
