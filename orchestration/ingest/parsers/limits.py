"""Size limits of compressed, xlsx and XML files, and decompression within those limits."""

import zipfile
from pathlib import Path

import pyarrow as pa

from meterhouse.orchestration.errors import InputError

MB = 1_000_000
CODECS_BY_SUFFIX = {".gz": "gzip", ".zst": "zstd"}
MAX_COMPRESSION_RATIO = 200
MIN_DECOMPRESSED_LIMIT_BYTES = 256 * MB
"""A file may decompress to this size at any compression ratio."""
MAX_XLSX_BYTES = 1000 * MB
MAX_XML_BYTES = 200 * MB


def decompress_file(path: Path, output_directory: Path) -> Path:
    """Return a decompressed copy of a .gz or .zst file, without that suffix, or else `path`."""
    codec = CODECS_BY_SUFFIX.get(path.suffix.lower())
    if codec is None:
        return path
    max_bytes = max(MIN_DECOMPRESSED_LIMIT_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)
    output_path = output_directory / path.stem
    with pa.CompressedInputStream(str(path), codec) as stream, output_path.open("wb") as output:
        while chunk := _read_chunk(stream):
            if output.tell() + len(chunk) > max_bytes:
                raise InputError(
                    f"the file decompresses to more than {max_bytes // MB:,} MB, over "
                    f"{MAX_COMPRESSION_RATIO} times its size. If you trust it, decompress it "
                    "before the run.",
                    code="file_too_large",
                )
            output.write(chunk)
    return output_path


def _read_chunk(stream: pa.NativeFile) -> bytes:
    try:
        return stream.read(4 * MB)
    except OSError as error:
        raise InputError(
            f"the compressed file is truncated or corrupt ({error}). Download it again.",
            code="truncated_file",
        ) from None


def validate_xlsx_size(path: Path) -> None:
    """Raise InputError if the workbook decompresses to more than `MAX_XLSX_BYTES`."""
    with zipfile.ZipFile(path) as workbook:
        size_bytes = sum(member.file_size for member in workbook.infolist())
    if size_bytes > MAX_XLSX_BYTES:
        raise InputError(
            f"the workbook decompresses to {size_bytes // MB:,} MB, and the limit for xlsx is "
            f"{MAX_XLSX_BYTES // MB:,} MB. Save it as CSV.",
            code="file_too_large",
        )


def validate_xml_size(path: Path) -> None:
    """Raise InputError if the file is larger than `MAX_XML_BYTES`."""
    if (size_bytes := path.stat().st_size) > MAX_XML_BYTES:
        raise InputError(
            f"the file is {size_bytes // MB:,} MB, and the limit for XML is "
            f"{MAX_XML_BYTES // MB:,} MB. Download shorter date ranges.",
            code="file_too_large",
        )
