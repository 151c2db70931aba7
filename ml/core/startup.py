"""Process start-up tuning, for processes that Meterhouse owns."""

import atexit
import gc
import sys


def configure_garbage_collector() -> None:
    """Collect less often. With the default threshold, collection takes a quarter of a short run."""
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    # Triton, which PyTorch may import, reports every uncollected object as a leak.
    if "triton" not in sys.modules:
        gc.freeze()
