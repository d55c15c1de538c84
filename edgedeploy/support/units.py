"""Quantities as people read them."""


def shown_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 1000:
            return f"{size:.3g} {unit}" if size < 999.5 else f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.3g} GB"


def shown_sides(size: tuple[int, int]) -> str:
    """A width and a height, as `--size` takes them."""
    return str(size[0]) if size[0] == size[1] else f"{size[0]}x{size[1]}"


def shown_shares(shares: dict[str, float]) -> str:
    return ", ".join(f"{share:.1%} {name}" for name, share in shares.items())
