"""The Dask scheduler of one command: threads of this process, or the cluster that --scheduler names."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from bicpick.core.checks import n_threads
from bicpick.core.errors import BicpickError

CONNECT_SECONDS = 5.0
WORKER_SECONDS = 30.0


@contextmanager
def scheduling(address: str | None, jobs: int | None) -> Iterator[Any]:
    """Makes the scheduler the active one. Yields its client, or None for threads."""
    if not all(map(find_spec, ("dask", "distributed", "pyarrow"))):
        raise BicpickError(
            'Folders, patterns and --scheduler need Dask. In a clone of bicpick, run: pip install ".[dask]"'
        )
    import dask

    if address is None:
        with dask.config.set(scheduler="threads", num_workers=n_threads(jobs)):
            yield None
        return
    logging.disable()  # Dask logs pages of tracebacks for a failure that the command then names in one line.
    try:
        with _connected(address) as client, dask.config.set(scheduler=client):
            yield client
    finally:
        logging.disable(logging.NOTSET)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    from distributed import Client

    from bicpick.data.dask.rows import LOST_CLUSTER

    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # Dask has many kinds for an address that is malformed, silent or something else.
        raise BicpickError(
            f"Cannot reach a Dask scheduler at '{address}'. Check that one is running there, and give the address "
            "that it printed, such as tcp://HOST:8786; or leave out --scheduler."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError as error:
            raise BicpickError(f"The scheduler at '{address}' has no workers. Run: dask worker {address}") from error
        try:
            yield client
        except BicpickError as error:
            raise BicpickError(str(error).replace(LOST_CLUSTER, f"{LOST_CLUSTER} at '{address}'")) from error
