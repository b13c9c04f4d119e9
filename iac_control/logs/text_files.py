"""Conversion of compressed or space-aligned text to a file that polars can scan."""

import re
from compression import bz2, gzip, lzma, zlib, zstd
from pathlib import Path
from typing import Any

from iac_control.errors import InputError

COMPRESSION_MODULES: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}
_CHUNK_BYTES = 1 << 20
_SPACED_CELL = re.compile(r'"[^"]*"|[^ \t\n]+')


def decompress_file(path: Path, output_directory: Path, max_bytes: int) -> Path:
    """Decompress `path` into `output_directory`, under its name without the last suffix."""
    output_path = output_directory / f"decompressed{Path(path.stem).suffix}"
    module = COMPRESSION_MODULES[path.suffix.lower()]
    try:
        with module.open(path, "rb") as source, output_path.open("wb") as output:
            while chunk := source.read(_CHUNK_BYTES):
                if output.tell() + len(chunk) > max_bytes:
                    raise InputError(
                        f"decompresses to more than the limit of {max_bytes:,} bytes. Export less."
                    )
                output.write(chunk)
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error, zstd.ZstdError) as error:
        raise InputError(f"cannot be decompressed ({error}). Copy or export it again.") from None
    return output_path


def collapse_spaces(path: Path, encoding: str, output_directory: Path) -> Path:
    """Copy `path` into `output_directory`, with one space between cells and no comment marks."""
    output_path = output_directory / "collapsed.txt"
    with path.open(encoding=encoding) as source, output_path.open("w", encoding=encoding) as output:
        for line in source:
            cells = _SPACED_CELL.findall(line.removeprefix("\ufeff").removeprefix("#"))
            output.write(" ".join(cells) + "\n")
    return output_path
