"""Named points at which crash-recovery tests kill the process."""

import os
import signal

FAULT_POINT_VARIABLE = "METERHOUSE_FAULT_POINT"


def trigger_fault_point(name: str) -> None:
    """Send SIGKILL to this process if the METERHOUSE_FAULT_POINT variable equals `name`."""
    if os.environ.get(FAULT_POINT_VARIABLE) == name:
        os.kill(os.getpid(), signal.SIGKILL)
