"""Work that goes on in threads while a check runs."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator


@contextlib.contextmanager
def running(works: Iterable[Callable[[threading.Event], None]]) -> Iterator[None]:
    """Each is given the event that tells it to stop. They are waited for, unless the block fails."""
    stop = threading.Event()
    threads = [threading.Thread(target=work, args=(stop,), daemon=True) for work in works]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
    for thread in threads:
        thread.join()
