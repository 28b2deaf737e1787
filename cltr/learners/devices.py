"""What the `trainer.*` keys say about the number of processes. Imports neither torch nor Lightning."""

from collections.abc import Mapping
from typing import Any


def is_distributed(trainer_options: Mapping[str, Any]) -> bool:
    """Whether these arguments of Lightning's `Trainer` may select more than one device."""
    devices = trainer_options.get("devices", 1)
    if isinstance(devices, str) and "," in devices:
        devices = devices.strip(", ").split(",")
    device_count = len(devices) if isinstance(devices, list | tuple) else devices
    return device_count not in (1, "1") or trainer_options.get("num_nodes", 1) != 1
