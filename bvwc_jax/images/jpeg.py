"""Reads JPEG headers, to tell an unsupported kind of JPEG from a damaged one."""

from typing import IO

SIGNATURE = b"\xff\xd8\xff"

_START_OF_FRAME = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC} | {0xF7}
_PROCESSES = {
    "lossless": (0xC3, 0xCB),
    "hierarchical": (0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF),
    "arithmetic-coded": (0xC9, 0xCA),
    "JPEG-LS": (0xF7,),
}
_MOST_BLOCKS = 10


def _frame(file: IO[bytes]) -> tuple[int, bytes]:
    """The marker and the content of the frame header, if there is a whole one."""
    file.seek(2)
    while len(head := file.read(4)) == 4 and head[0] == 0xFF:
        length = max(int.from_bytes(head[2:]) - 2, 0)
        if head[1] in _START_OF_FRAME:
            body = file.read(length)
            return (head[1], body) if len(body) == length > 8 else (0, b"")
        file.seek(-3 if head[1] == 0xFF else length, 1)
    return 0, b""


def is_lossless(file: IO[bytes]) -> bool:
    """Whether it has no DCT, and so cannot be decoded at a smaller size."""
    return _frame(file)[0] in _PROCESSES["lossless"]


def unusual(file: IO[bytes]) -> str | None:
    """Describes the features of a JPEG that decoders commonly lack, or gives None."""
    marker, body = _frame(file)
    if not marker:
        return None
    traits = [name for name, markers in _PROCESSES.items() if marker in markers]
    traits += [f"{body[0]}-bit"] * (body[0] != 8)
    sampling = [divmod(byte, 16) for byte in body[7::3]]
    traits += [f"{len(sampling)} bands"] * (len(sampling) not in (1, 3, 4))
    axes = zip(*sampling, strict=True)
    uneven = any(not factor or max(axis) % factor for axis in axes for factor in axis)
    if uneven or sum(across * down for across, down in sampling) > _MOST_BLOCKS:
        traits.append("sampling " + " ".join(f"{x}x{y}" for x, y in sampling))
    return ", ".join(traits) or None
