"""An operator's full name, such as aten.conv2d.default, and the short one that people use."""


def short_operator(target: str) -> str:
    parts = target.split(".")
    return parts[1] if len(parts) == 3 and parts[0] in ("aten", "prims") else parts[-1]


def is_operator(target: str, op: str) -> bool:
    """The rule by which a fault is planted. A bundle must stand alone, so it has its own copy."""
    return any(f".{op}{suffix}." in f".{target}." for suffix in ("", "_"))
