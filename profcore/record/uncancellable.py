"""Finishes a block's work while its event loop goes on, however the block was left."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable


async def run_in_thread(work: "Callable[[], object]", *, may_suspend: bool = True) -> None:
    """A cancellation is raised once `work` is done. A coroutine being closed may not suspend.

    The loop's own executor would not do: it drops a job that is cancelled before it has begun.
    """
    events = sys.modules.get("asyncio.events")
    if not (may_suspend and events and events._get_running_loop()):
        work()
        return
    # The program has imported asyncio, and that has imported all the others.
    import asyncio
    from concurrent.futures import Future
    from threading import Thread

    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = Thread(target=run, name="saving a profile", daemon=False)
    try:
        thread.start()
    except RuntimeError:  # No thread can start, as while the interpreter exits.
        work()
        return
    try:
        await wait_uncancelled(asyncio.wrap_future(outcome))
    finally:
        thread.join()


async def wait_uncancelled(awaitable: "Awaitable[object]") -> None:
    """A cancellation is raised once `awaitable` is done."""
    import asyncio
    from contextlib import nullcontext

    # anyio cancels a task again in each turn of the loop, which then spins and keeps the GIL.
    scope = getattr(sys.modules.get("anyio._backends._asyncio"), "CancelScope", None)
    done, cancellation = asyncio.ensure_future(awaitable), None
    with scope(shield=True) if scope else nullcontext():
        while not done.done():
            try:
                await asyncio.wait([done])
            except asyncio.CancelledError as error:
                cancellation = error
    done.result()
    if cancellation:
        raise cancellation
