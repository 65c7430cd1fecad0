"""An operator's full name, such as aten.conv2d.default, and the short one that people use."""


def short_operator(target: str) -> str:
    parts = target.split(".")
    # ATen's and custom operators are named library.operator.overload.
    is_overload = len(parts) == 3 and parts[0] not in (
        "torch",
        "relax",
    )
    return parts[1] if is_overload else parts[-1]


def is_operator(target: str, op: str) -> bool:
    """The rule by which a fault is planted. A bundle must stand alone, so it has its own copy."""
    return any(f".{op}{suffix}." in f".{target}." for suffix in ("", "_"))
