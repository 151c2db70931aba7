"""Reading a CSV, Parquet or xlsx file as unparsed rows, with detection of the header line."""

import csv
import itertools
import re
import shutil
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import fastexcel
import polars as pl

from meterhouse.orchestration.config.source import SourceConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.input_errors import get_first_line
from meterhouse.orchestration.ingest.parsers.limits import MB, validate_xlsx_size

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 50
HEADER_SEARCH_BYTES = 8 * MB
MAX_IN_MEMORY_BYTES = 64 * MB

type HeaderScorer = Callable[[Sequence[str]], float]
"""Scores a row as a header candidate. The first row with the highest score is the header."""


@dataclass(frozen=True)
class InputFile:
    """A decompressed input file, and the context needed to parse it."""

    path: Path
    constant_columns: dict[str, Any]
    """Columns with one value for the whole file, from the config or a path placeholder."""
    study_directory: Path
    temporary_directory: Path
    timezone: str = "UTC"


class _HeaderCandidate(NamedTuple):
    score: float
    line_number: int
    cells: list[str]


def normalize_name(name: str) -> str:
    """Return a comparison key under which `Meter ID`, ` meter_id` and `MeterId` are equal."""
    return re.sub(r"[\s_\-\"]+", "", unicodedata.normalize("NFKC", name).casefold())


def trim_text(column: pl.Expr) -> pl.Expr:
    """Cast `column` to text and strip padding. An empty string becomes NULL.

    Quotes are stripped too: the CSV reader keeps them when a space follows the delimiter.
    """
    text = column.cast(pl.String).str.strip_chars(' \t\r\u00a0"')
    return pl.when(text != "").then(text)


@dataclass(frozen=True)
class RawTable:
    """A file's header and its unparsed rows."""

    header: list[str]
    header_line: int | None
    rows: pl.LazyFrame
    """Columns `line`, `column_0`, `column_1` and so on. Text, unless the file is Parquet."""
    delimiter: str | None = None

    def find_column(self, name: str) -> int | None:
        """Return the index of column `name`, or None. An exact match takes precedence."""
        key = normalize_name(name)
        indices = [index for index, cell in enumerate(self.header) if cell == name] or [
            index for index, cell in enumerate(self.header) if normalize_name(cell) == key
        ]
        if len(indices) > 1:
            raise InputError(
                f'{len(indices)} columns are named "{name}". Rename or remove all but one.',
                self.header_line,
                code="duplicate_column",
            )
        return indices[0] if indices else None

    def get_column(self, name: str) -> pl.Expr:
        """Return an expression that selects column `name` from `rows`."""
        return pl.col(f"column_{self.find_column(name)}")


def read_raw_table(file: InputFile, config: SourceConfig, required: Sequence[str]) -> RawTable:
    """Read `file`. Its header is the first row that has every column name in `required`."""
    required_keys = {normalize_name(name) for name in required}

    def score_header(cells: Sequence[str]) -> float:
        match_count = len(required_keys & {normalize_name(cell) for cell in cells})
        # Among incomplete matches, the widest row is the best header for the error message.
        is_complete = match_count == len(required_keys)
        return match_count + (0.5 if is_complete else 0.5 - 1 / (len(cells) + 2))

    table = open_raw_table(file, config, score_header)
    if missing_names := [name for name in required if table.find_column(name) is None]:
        raise InputError(
            f"the file has no column named {' or '.join(missing_names)}. Its columns are "
            f"{', '.join(table.header[:30])[:500]}. Map them under `columns`; "
            "`meterhouse inspect` suggests a mapping.",
            table.header_line,
            code="missing_column",
        )
    return table


def open_raw_table(file: InputFile, config: SourceConfig, score_header: HeaderScorer) -> RawTable:
    """Read `file` according to its suffix, using `score_header` to locate the header."""
    path = file.path
    if path.stat().st_size == 0:
        raise InputError("the file is empty. Download it again, or remove it.", code="empty_file")
    if path.suffix.lower() in (".parquet", ".pq"):
        rows = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        return RawTable(rows.collect_schema().names(), None, _number_rows_and_columns(rows, 1))
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        with open_workbook(path) as workbook:
            return _read_xlsx(workbook, config.sheet, score_header)
    return _read_csv(_transcode_to_utf8(file, config.encoding), score_header)


@contextmanager
def open_workbook(path: Path) -> Iterator[fastexcel.ExcelReader]:
    """Yield a reader of an xlsx file, and convert its errors to InputError."""
    try:
        validate_xlsx_size(path)
        yield fastexcel.read_excel(path)
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        message = f"the file is not a readable workbook ({error})."
        raise InputError(message, code="unreadable_file") from None


def iterate_records(
    file: InputFile, config: SourceConfig, delimiter: str = ","
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each non-empty line of a CSV with mixed record types.

    Trailing empty cells, which spreadsheets add as padding, are removed.
    """
    encoding = "utf-8-sig" if config.encoding == "utf-8" else config.encoding
    with file.path.open(encoding=encoding, newline="") as stream:
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield reader.line_num, cells
        except UnicodeError:
            raise _build_encoding_error(config.encoding) from None
        except csv.Error as error:
            message = f"the file is not valid CSV ({error})."
            raise InputError(message, reader.line_num, code="malformed_file") from None


def _build_encoding_error(encoding: str, line_number: int | None = None) -> InputError:
    return InputError(
        f'the file is not {encoding.upper()} text. Set `encoding`, such as "cp1252", or save it '
        "as uncompressed UTF-8 text.",
        line_number,
        code="invalid_encoding",
    )


def _number_rows_and_columns(rows: pl.LazyFrame, first_line_number: int) -> pl.LazyFrame:
    names = {name: f"column_{index}" for index, name in enumerate(rows.collect_schema())}
    return rows.rename(names).with_row_index("line", first_line_number)


def _find_header(rows: Iterable[Sequence[str]], score_header: HeaderScorer) -> _HeaderCandidate:
    candidates = (
        _HeaderCandidate(score_header(row), line_number, [cell.strip() for cell in row])
        for line_number, row in enumerate(rows, 1)
    )
    return max(candidates, key=lambda header: header.score, default=_HeaderCandidate(-1, 1, []))


def _read_xlsx(
    workbook: fastexcel.ExcelReader, sheet_name: str | None, score_header: HeaderScorer
) -> RawTable:
    if sheet_name is not None and sheet_name not in workbook.sheet_names:
        raise InputError(
            f'the workbook has no sheet "{sheet_name}". '
            f"Set `sheet` to one of {', '.join(workbook.sheet_names)}.",
            code="invalid_sheet",
        )
    sheets, headers = {}, {}
    for name in [sheet_name] if sheet_name else workbook.sheet_names:
        cells = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
        # A workbook stores a time of day as a datetime on its epoch date.
        sheets[name] = cells.with_columns(
            pl.all().str.strip_prefix("1899-12-31 ").replace("1900-01-01 00:00:00", "24:00:00")
        )
        first_rows = sheets[name].head(HEADER_SEARCH_LINES).fill_null("").rows()
        headers[name] = _find_header(first_rows, score_header)
    best_score = max(header.score for header in headers.values())
    best_names = [name for name, header in headers.items() if header.score == best_score]
    if len(best_names) > 1 and best_score >= 1:
        raise InputError(
            f"the sheets {', '.join(best_names)} all have the required columns. "
            "Set `sheet`, with one block for each sheet to read.",
            code="invalid_sheet",
        )
    _, header_line, header = headers[best_names[0]]
    rows = sheets[best_names[0]].slice(header_line).lazy()
    return RawTable(header, header_line, _number_rows_and_columns(rows, header_line + 1))


def _transcode_to_utf8(file: InputFile, encoding: str) -> Path:
    """Return the path of `file` as UTF-8, which is the only encoding that Polars scans."""
    if encoding in ("utf-8", "utf-8-sig"):
        return file.path
    output_path = file.temporary_directory / f"utf8-{file.path.name}"
    try:
        with (
            file.path.open(encoding=encoding, newline="") as stream,
            output_path.open("w", encoding="utf-8", newline="") as output,
        ):
            shutil.copyfileobj(stream, output)
    except UnicodeError:
        raise _build_encoding_error(encoding) from None
    return output_path


def _decode_lines(lines: Iterable[bytes]) -> Iterator[str]:
    for line_number, line in enumerate(lines, 1):
        try:
            yield line.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise _build_encoding_error("utf-8", line_number) from None


def _split_lines(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    """Yield the cells of each line separately, so an unclosed quote affects only its line."""
    for line in lines:
        try:
            yield next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        except csv.Error:
            yield []


def _read_csv(path: Path, score_header: HeaderScorer) -> RawTable:
    with path.open("rb") as stream:
        prefix = stream.read(HEADER_SEARCH_BYTES)
    line_terminator = "\n" if b"\n" in prefix else "\r"
    raw_lines = prefix.split(line_terminator.encode(), HEADER_SEARCH_LINES)[:HEADER_SEARCH_LINES]
    lines = [line.strip("\r") for line in _decode_lines(raw_lines)]
    headers = {
        delimiter: _find_header(_split_lines(lines, delimiter), score_header)
        for delimiter in DELIMITERS
    }
    delimiter = max(headers, key=lambda key: (headers[key].score, len(headers[key].cells)))
    _, header_line, header = headers[delimiter]
    # The schema has one more column than the header, to detect a row with too many cells.
    overflow_column = f"column_{len(header)}"
    rows = pl.scan_csv(
        path,
        has_header=False,
        separator=delimiter,
        eol_char=line_terminator,
        skip_lines=header_line - 1,
        schema={f"column_{index}": pl.String for index in range(len(header) + 1)},
        missing_columns="insert",
        truncate_ragged_lines=True,
        glob=False,
    ).with_row_index("line", header_line)
    rows = rows.filter(pl.col("line") > header_line)
    try:
        if path.stat().st_size < MAX_IN_MEMORY_BYTES:
            rows = rows.collect().lazy()
        overflowing_rows = rows.filter(trim_text(pl.col(overflow_column)).is_not_null())
        overflow_line = overflowing_rows.select(pl.min("line")).collect(engine="streaming").item()
    except pl.exceptions.ComputeError as error:
        raise _locate_csv_error(path, delimiter, error) from None
    if overflow_line is not None and len(header) > 1:
        raise InputError(
            f"the row has more cells than the header's {len(header)}. "
            f'Put quotes around any value that contains "{delimiter}".',
            overflow_line,
            code="malformed_file",
        )
    return RawTable(header, header_line, rows.drop(overflow_column), delimiter)


def _locate_csv_error(path: Path, delimiter: str, error: Exception) -> InputError:
    """Parse `path` again with the csv module, because a Polars error has no line number."""
    with path.open("rb") as stream:
        lines, parser_input = itertools.tee(_decode_lines(stream))
        reader = csv.reader(parser_input, delimiter=delimiter, strict=True)
        line_number = 1
        try:
            for _ in reader:
                record_lines = itertools.islice(lines, reader.line_num - line_number + 1)
                if sum(line.count('"') for line in record_lines) % 2:
                    raise csv.Error
                line_number = reader.line_num + 1
        except csv.Error:
            message = 'a quote (") is unclosed, or is inside a value. Close or remove it.'
            return InputError(message, line_number, code="malformed_file")
    message = f"the file is not valid CSV ({get_first_line(error)})."
    return InputError(message, code="malformed_file")
