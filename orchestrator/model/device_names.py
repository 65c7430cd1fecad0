"""What the host and its workers both know of devices. Standard library only."""

OUT_OF_MEMORY = "the GPU ran out of memory"  # how the message of such a failure begins


def is_cpu(device: str) -> bool:
    return device.partition(":")[0] == "cpu"


def gpu_of(device: str) -> str | None:
    """The one name of a device that is no CPU: "cuda" is "cuda:0"."""
    kind, _, index = device.partition(":")
    return None if is_cpu(device) else f"{kind}:{int(index or 0)}"
