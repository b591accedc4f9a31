"""The parts of `profcore.dask`.

The client (`cluster`) registers two Dask plugins (`plugins`) on its *peers*: the workers and the
scheduler. In each process they start an *agent* (`agent`), which records, labels samples by task
(`tasks`), and sends the profile in consecutive *pieces*, as Dask events. The client collects those
(`inbox`) and makes one profile of them (`join`).
"""
