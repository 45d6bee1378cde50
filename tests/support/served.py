"""The real app on a port of its own."""

import threading
from contextlib import contextmanager

from emotionet_jobs.webapp.server import listening


@contextmanager
def served(lake):
    """Yield the app's address."""
    with listening(lake, 0) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.02])
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.port}"
        finally:
            server.shutdown()
            thread.join()
