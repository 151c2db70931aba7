# dbt runs in a temporary directory, reads inputs.duckdb there, and writes Parquet files to out/.
meterhouse:
  target: batch
  outputs:
    # One batch of partitions of the built-in models.
    batch: &batch
      type: duckdb
      path: ":memory:"
      threads: 1
      config_options:
        autoinstall_known_extensions: false
        autoload_known_extensions: false
        memory_limit: 4GB
        preserve_insertion_order: false
        temp_directory: spill
      attach:
        - path: inputs.duckdb
          alias: inputs
          read_only: true
    # The study's own models, and `meterhouse dbt`. The file starts with views of stored tables.
    sandbox:
      <<: *batch
      path: sandbox.duckdb
