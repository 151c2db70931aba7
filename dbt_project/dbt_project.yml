name: meterhouse
profile: meterhouse

# Nothing here depends on the study. Its settings arrive as tables, so its text never becomes SQL.
flags:
  send_anonymous_usage_stats: false
  use_colors: false

models:
  meterhouse:
    # Joins run in the order written, the long table first. DuckDB's cardinality estimates for
    # these queries are poor, and it reorders them badly.
    +pre-hook: set disabled_optimizers = 'join_order,build_side_probe_side'
    staging:
      +schema: staging
      +materialized: view
    intermediate:
      +schema: intermediate
      +materialized: table
    clean:
      +schema: clean
      +materialized: parquet
    marts:
      +schema: marts
      +materialized: parquet
    internal:
      +schema: internal
      +materialized: parquet
