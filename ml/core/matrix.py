"""Conversion of long frames to dense float32 matrices, with NaN for missing cells."""

import numpy as np
import polars as pl


def build_matrix(
    frame: pl.LazyFrame, value_column: str, row_ids: pl.Series, column_keys: pl.DataFrame
) -> np.ndarray:
    """Return a matrix with a row for each of `row_ids` and a column for each row of `column_keys`.

    `frame` is streamed once, so only the matrix has to fit in memory.
    """
    key_names = column_keys.columns
    column_keys = column_keys.cast({name: frame.collect_schema()[name] for name in key_names})
    cells = (
        frame.join(row_ids.to_frame().lazy().with_row_index("row"), on=row_ids.name)
        .join(column_keys.lazy().with_row_index("column"), on=key_names)
        .select("row", "column", value=pl.col(value_column).cast(pl.Float32))
    )
    matrix = np.full((len(row_ids), len(column_keys)), np.nan, np.float32)
    for batch in cells.collect_batches(maintain_order=False):
        matrix[batch["row"].to_numpy(), batch["column"].to_numpy()] = batch["value"].to_numpy()
    return matrix


def build_area_matrix(
    weather: pl.DataFrame, value_column: str, households: pl.DataFrame, column_keys: pl.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Return a matrix of `weather` with a row for each area, and each household's row index."""
    area_ids = households["area_id"].unique().sort()
    return (
        build_matrix(weather.lazy(), value_column, area_ids, column_keys),
        area_ids.search_sorted(households["area_id"]).to_numpy(),
    )
