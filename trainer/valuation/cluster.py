"""Reaching a Dask cluster. Importing this module imports neither Dask nor torch."""

from typing import TYPE_CHECKING

from trainer.base.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_SECONDS = 10


def connect(scheduler: str) -> "Client":
    """A client of a cluster that has workers. The caller closes it."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask; pip install 'fedmarket[cluster]'") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {scheduler}; give its address as tcp://HOST:PORT") from error
    if not client.nthreads():
        client.close()
        raise InputError(f"the Dask scheduler at {scheduler} has no workers; start one with `dask worker`")
    return client
