"""Takes `.profcore` files apart and puts them together, by docs/format.md alone."""

import struct
import zlib

SIGNATURE = b"\x89PROFCORE\r\n\n"


def content(tables):
    """All that a profile says, whatever its indexes."""

    def rows(series):
        stacks = ([tables.frames[i] for i in tables.frame_indexes(node)] for node in series.stack)
        contexts = map(tables.contexts.__getitem__, series.context)
        return list(zip(series.time_ns, series.weight, stacks, contexts, strict=True))

    header = (tables.processes, tables.libraries, tables.windows, tables.diagnostics, tables.rate)
    return [(s.name, s.unit, rows(s)) for s in tables.series], header, tables.sources


def header(version):
    return SIGNATURE + struct.pack("<I", version)


def unpacked(body):
    """The sections, decompressed."""
    parts, at = [], 0
    while at < len(body):
        stored, _ = struct.unpack_from("<QQ", body, at)
        parts.append(zlib.decompress(body[at + 16 : at + 16 + stored]))
        at += 16 + stored
    return parts


def packed(parts):
    streams = [(zlib.compress(part), len(part)) for part in parts]
    return b"".join(struct.pack("<QQ", len(z), size) + z for z, size in streams)


def chunk_of(body, number=0, link=0):
    fields = b"\x89PCHUNK\n" + struct.pack("<IIQI", number, link, len(body), zlib.crc32(body))
    return fields + struct.pack("<I", zlib.crc32(fields)) + body


def body_of(chunk):
    return chunk[32:]


def planes(values, version=2):
    raw, width = values.tobytes(), values.itemsize
    return bytes([width]) * (version > 1) + b"".join(raw[byte::width] for byte in range(width))
