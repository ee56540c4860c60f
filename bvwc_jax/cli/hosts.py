"""The flags that join several hosts."""

import jax
from absl import flags

from bvwc_jax.core.errors import require

HEARTBEAT_SECONDS = 30


class HostFlags:
    """--coordinator, and those that go with it."""

    def __init__(self, values: flags.FlagValues) -> None:
        def text(name: str, description: str) -> flags.FlagHolder[str | None]:
            return flags.DEFINE_string(
                name, None, f"For several hosts: {description}", values
            )

        def number(
            name: str, description: str, least: int
        ) -> flags.FlagHolder[int | None]:
            return flags.DEFINE_integer(
                name,
                None,
                f"For several hosts: {description}",
                least,
                flag_values=values,
            )

        self._address = text("coordinator", "HOST:PORT of process 0.")
        self._bind = text(
            "coordinator_bind",
            "the HOST:PORT on which process 0 listens, if not --coordinator.",
        )
        self._count = number("num_processes", "how many.", 1)
        self._index = number("process_id", "this one's number, from 0.", 0)
        self._devices = text(
            "local_devices", "this process's GPUs, as in 0,1. Without it, all it sees."
        )

    def join(self) -> None:
        """Waits for the other hosts, if there are any."""
        address, count, index = (
            self._address.value,
            self._count.value,
            self._index.value,
        )
        bind, devices = self._bind.value or address, self._devices.value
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
        require(
            all(x.strip().isdigit() for x in numbers),
            f"--local_devices must be like 0,1, not {devices}.",
        )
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
