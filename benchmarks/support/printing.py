"""Markdown output of benchmark results."""

import polars as pl


def print_table(title: str, table: pl.DataFrame | list[dict], decimals: int = 2) -> None:
    with pl.Config(
        tbl_formatting="MARKDOWN",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=240,
        fmt_str_lengths=100,
        float_precision=decimals,
    ):
        print(f"\n{title}\n{pl.DataFrame(table)}", flush=True)
