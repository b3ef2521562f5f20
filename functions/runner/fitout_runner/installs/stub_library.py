"""Builds a shared library whose functions only return 0, as libeatmydata's do.

It is built here because an instance has no compiler, and a project should not need a package for it.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Processor:
    # The dynamic loader of Debian and Ubuntu.
    loader: Path
    elf_machine: int
    return_zero: bytes


PROCESSORS = {
    # xor eax, eax; ret
    "x86_64": Processor(Path("/lib64/ld-linux-x86-64.so.2"), 62, bytes.fromhex("31c0 c3")),
    # mov w0, #0; ret
    "aarch64": Processor(Path("/lib/ld-linux-aarch64.so.1"), 183, bytes.fromhex("00008052 c0035fd6")),
}

# These structures and numbers are those of elf(5), for 64 bits with the low byte first.
_HEADER = struct.Struct("<16s2HI3QI6H")
_SEGMENT = struct.Struct("<2I6Q")
_SYMBOL = struct.Struct("<I2BH2Q")
_DYNAMIC = struct.Struct("<2Q")
_IDENTITY = b"\x7fELF\x02\x01\x01"
_ET_DYN, _EV_CURRENT = 3, 1
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_READ_EXECUTE, _READ_WRITE = 5, 6
_DT_NULL, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT = 0, 4, 5, 6, 10, 11
_GLOBAL_FUNCTION = 0x12
# The loader reads no sections. It only needs a defined symbol to name one.
_ANY_SECTION = 1
_SEGMENTS = 4
_ALIGNMENT = 8
# This is the largest page that either processor uses.
_PAGE = 2**16


def build(processor: Processor, functions: Sequence[str]) -> bytes:
    start = _HEADER.size + _SEGMENTS * _SEGMENT.size
    body = bytearray()

    def add(part: bytes) -> int:
        offset = start + len(body)
        body.extend(part + bytes(-len(part) % _ALIGNMENT))
        return offset

    code = add(processor.return_zero)
    names = b"\0"
    symbols = bytes(_SYMBOL.size)
    for function in functions:
        symbols += _SYMBOL.pack(len(names), _GLOBAL_FUNCTION, 0, _ANY_SECTION, code, 0)
        names += function.encode() + b"\0"
    # The hash table has one bucket. It holds the last symbol, and each symbol leads to the one before.
    count = len(functions)
    table = (1, count + 1, count, 0, *range(count))
    entries = {
        _DT_HASH: add(struct.pack(f"<{len(table)}I", *table)),
        _DT_STRTAB: add(names),
        _DT_SYMTAB: add(symbols),
        _DT_STRSZ: len(names),
        _DT_SYMENT: _SYMBOL.size,
        _DT_NULL: 0,
    }
    dynamic = add(b"".join(_DYNAMIC.pack(*entry) for entry in entries.items()))
    size = start + len(body)

    def segment(kind: int, access: int, offset: int, address: int, length: int, alignment: int) -> bytes:
        return _SEGMENT.pack(kind, access, offset, address, address, length, length, alignment)

    segments = (
        segment(_PT_LOAD, _READ_EXECUTE, 0, 0, size, _PAGE),
        # The file is mapped a second time, because the loader writes to the dynamic section.
        segment(_PT_LOAD, _READ_WRITE, 0, _PAGE, size, _PAGE),
        segment(_PT_DYNAMIC, _READ_WRITE, dynamic, _PAGE + dynamic, size - dynamic, _ALIGNMENT),
        # Without this, the loader would make the stack executable.
        segment(_PT_GNU_STACK, _READ_WRITE, 0, 0, 0, 0),
    )
    header = _HEADER.pack(
        *(_IDENTITY, _ET_DYN, processor.elf_machine, _EV_CURRENT, 0, _HEADER.size, 0, 0),
        *(_HEADER.size, _SEGMENT.size, _SEGMENTS, 0, 0, 0),
    )
    return header + b"".join(segments) + body
