"""Writing files so that a failure leaves nothing half written."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bicpick.errors import BicpickError


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a scratch file beside `path`, which replaces it only if the block succeeds."""
    target = Path(path).resolve()
    scratch = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise BicpickError(f"Cannot write '{path}': {error.strerror}. Choose another place.") from error
    finally:
        if scratch.exists():
            scratch.unlink()
