"""The parts of `profcore.dask`.

The client (`cluster`) registers two Dask plugins (`plugins`) on its *peers*: the workers and the
scheduler. In each process they start an *agent* (`agent`), which records, notes which thread runs
which task (`tasks`), and passes on what its reader makes, in consecutive *pieces*, as Dask events.
The client collects those (`inbox`), labels them (`labels`) and makes one profile of them (`join`).
"""
