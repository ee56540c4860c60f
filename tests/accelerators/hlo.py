"""Counts the kernel launches and the memory traffic of a compiled GPU program."""

import math
import re
from typing import NamedTuple

_LAUNCHING = {"fusion", "custom-call", "sort", "copy"}
_HEADING = re.compile(r"(ENTRY )?%([\w.-]+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%([\w.-]+) = (.+?) ([a-z-]+)\((.*?)\)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


class Cost(NamedTuple):
    launches: float
    bytes: float


class _Instruction(NamedTuple):
    operation: str
    size: int
    operands: list[str]
    text: str


def _size(shapes):
    return sum(
        int(bits or 8) // 8 * math.prod(int(n) for n in sides.split(",") if n)
        for bits, sides in _ARRAY.findall(shapes)
    )


def _computations(text):
    """Each one's instructions by name. The entry is also under None."""
    found, current = {}, {}
    for line in text.splitlines():
        if heading := _HEADING.match(line):
            current = found[heading[2]] = {}
            if heading[1]:
                found[None] = current
        elif parts := _INSTRUCTION.match(line):
            name, shapes, operation, operands = parts.groups()
            operands = re.findall(r"%([\w.-]+)", operands)
            current[name] = _Instruction(operation, _size(shapes), operands, line)
    return found


def cost_of(text, length_of):
    """`length_of(instruction)` gives the turns of a loop that depends on the data.

    Operands count as read in full, even by a gather, so the bytes are an upper bound.
    Only a slice, or a write into one, counts by its own size.
    """
    computations = _computations(text)

    def traffic(instruction, siblings):
        sizes = [siblings[name].size for name in instruction.operands]
        inner = re.search(r"calls=%([\w.-]+)", instruction.text)
        inner = computations[inner[1]] if inner else {}
        moved = instruction.size + sum(sizes)
        whole = {}
        for part in inner.values():
            if part.operation in ("dynamic-slice", "dynamic-update-slice"):
                source = inner[part.operands[0]]
                if source.operation != "parameter":
                    continue
                if part.operation == "dynamic-slice":
                    whole[part.operands[0]] = source.size - part.size
                else:
                    written = inner[part.operands[1]].size
                    whole[part.operands[0]] = 2 * source.size - written
        return max(moved - sum(whole.values()), 0)

    def total(name):
        launches = moved = 0
        for each in computations[name].values():
            calls = re.findall(r"(?:body|condition|to_apply)=%([\w.-]+)", each.text)
            if each.operation in _LAUNCHING:
                parts, turns = [Cost(1, traffic(each, computations[name]))], 1
            elif each.operation == "while":
                known = re.search(r'known_trip_count":\{"n":"(\d+)', each.text)
                turns = int(known[1]) if known else length_of(each.text)
                # With a known length, the condition is not run on the device.
                body = re.findall(r"body=%([\w.-]+)", each.text)
                parts = list(map(total, body if known else calls))
            elif each.operation == "conditional":
                listed = each.text.partition("_computation")[2]
                parts, turns = [max(map(total, re.findall(r"%([\w.-]+)", listed)))], 1
            elif each.operation == "call":
                parts, turns = list(map(total, calls)), 1
            else:
                continue
            launches += turns * sum(part.launches for part in parts)
            moved += turns * sum(part.bytes for part in parts)
        return Cost(launches, moved)

    return total(None)
