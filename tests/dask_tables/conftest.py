import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="session")
def idle_cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options
        ) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def cluster(idle_cluster):
    """Two worker processes, as the active scheduler for one test."""
    import dask

    idle_cluster.wait_for_workers(2, timeout=60)  # A test may have killed one.
    # By name: Dask cannot restart a worker while its settings hold a client.
    with idle_cluster.as_current(), dask.config.set(scheduler="distributed"):
        yield idle_cluster
