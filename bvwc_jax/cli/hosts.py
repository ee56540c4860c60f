"""The flags that join several hosts into one job."""

import jax
from absl.flags import FlagValues

from bvwc_jax.core.errors import require

HEARTBEAT_SECONDS = 30
FLAGS = {
    "coordinator": (str, "For several hosts: HOST:PORT of process 0."),
    "coordinator_bind": (str, "The HOST:PORT on which process 0 listens, if another."),
    "num_processes": (int, "How many hosts there are.", 1),
    "process_id": (int, "This host's number, from 0.", 0),
    "local_devices": (str, "This host's GPUs, as in 0,1. Without it, all it sees."),
}


def join(flags: FlagValues) -> None:
    """Waits for the other hosts, if there are any."""
    address, count, index = flags.coordinator, flags.num_processes, flags.process_id
    bind, devices = flags.coordinator_bind or address, flags.local_devices
    if (bind, count, index, devices) == (None,) * 4:
        return
    require(
        address and count and index is not None and index < count,
        "Several hosts need --coordinator, --num_processes and, below that, "
        "--process_id.",
    )
    for name, value in [("coordinator", address), ("coordinator_bind", bind)]:
        port = str(value).rpartition(":")[2]
        require(port.isdigit(), f"--{name} must be HOST:PORT, not {value}.")
    numbers = devices.split(",") if devices else []
    plain = all(number.strip().isdigit() for number in numbers)
    require(plain, f"--local_devices must be like 0,1, not {devices}.")
    # That service would take SIGTERM for itself, and go on.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        address,
        count,
        index,
        local_device_ids=list(map(int, numbers)) or None,
        # Under Slurm, detection would give each process one GPU.
        cluster_detection_method="deactivate",
        coordinator_bind_address=bind,  # JAX's default is every interface.
        heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        shutdown_timeout_seconds=4 * HEARTBEAT_SECONDS,
    )
