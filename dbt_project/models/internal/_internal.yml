# Stored for later runs, and not published.
models:
  - name: hot_water_readings
    description: One row per hot-water meter and hour, as metered, by volume or by heat.
    config:
      meta: {partitioned: true}

  - name: day_digests
    description: One row per day, commodity and partition. A model refits when its days' digests change.
    config:
      meta: {partitioned: true}

  - name: meter_profiles
    description: >-
      One row per meter, commodity and month, with its mean hourly consumption in each four-hour
      time block of a weekday (load_0 to load_5) and of a weekend day (load_6 to load_11).
    config:
      meta: {partitioned: true}

  - name: meter_months
    description: One row per meter, commodity and month, with its totals at every grain and its fault counts.
    config:
      meta: {partitioned: true}

  - name: meter_totals
    description: One row per meter and commodity, with its totals at every grain over all of history.
    data_tests:
      - expression_is_true:
          name: hours_add_up_to_the_readings
          description: Each meter's hourly consumption sums to the total of its accepted readings.
          arguments:
            expression: abs(hourly_total - accepted_total) <= tolerance
          config:
            meta: &total_mismatch
              failure_unit: meter series whose totals differ
              remedy: >-
                Check those meters for extreme values, then correct or withdraw the input file.
                If the values are valid, report this as a bug.
      - expression_is_true:
          name: blocks_add_up_to_the_hours
          description: Each meter's four-hourly consumption sums to its hourly total.
          arguments:
            expression: commodity = 'electricity_export' or abs(time_block_total - hourly_total) <= tolerance
          config:
            meta: *total_mismatch
      - expression_is_true:
          name: days_add_up_to_the_hours
          description: Each meter's daily consumption sums to its hourly total.
          arguments:
            expression: commodity = 'electricity_export' or abs(daily_total - hourly_total) <= tolerance
          config:
            meta: *total_mismatch

  - name: reconciliation
    description: One row, with the landed totals and the accepted or rejected totals, over all of history.
    data_tests:
      - expression_is_true:
          name: every_row_is_used_or_rejected
          description: The number of input readings equals the number accepted or rejected.
          arguments:
            expression: accounted_rows = landed_rows
          config:
            fail_calc: coalesce(sum(greatest(abs(accounted_rows - landed_rows), 1)), 0)
            meta:
              failure_unit: reading(s) lost or counted twice
              remedy: Withdraw the latest input file to publish without it, and report this as a bug.
      - expression_is_true:
          name: every_value_is_used_or_rejected
          description: The sum of the input values equals the sum of those accepted or rejected.
          arguments:
            expression: abs(accounted_value - landed_value) <= 1e-4 + 1e-7 * magnitude
          config:
            # `least` also bounds an infinite or NaN difference.
            fail_calc: coalesce(sum(cast(least(ceil(abs(accounted_value - landed_value)), 1e15) as bigint)), 0)
            meta:
              failure_unit: input unit(s) of difference between the two sums, rounded up
              remedy: >-
                Check the latest input file for extreme values, then correct or withdraw it.
                If the values are valid, report this as a bug.
      - expression_is_true:
          name: no_conflicting_readings
          description: No reading contradicts or overlaps another in the same file.
          arguments:
            expression: conflicting_rows = 0
          config:
            severity: warn
            fail_calc: coalesce(sum(conflicting_rows), 0)
            meta:
              failure_unit: conflicting reading(s) rejected
              failure_query: from clean.rejected_readings where reason in ('conflict', 'overlap')
              remedy: >-
                Add a later file with the correct values, or check the source's `clock` and
                `interval_minutes` in study.toml.
      - expression_is_true:
          name: no_unreadable_rows
          description: Every reading has a meter id, and a timestamp and value that can be parsed.
          arguments:
            expression: unreadable_rows = 0
          config:
            severity: warn
            fail_calc: coalesce(sum(unreadable_rows), 0)
            meta:
              failure_unit: unreadable row(s) rejected
              failure_query: >-
                from clean.rejected_readings where reason in ('bad_timestamp', 'bad_value', 'missing_meter_id')
              remedy: >-
                Correct those lines, or set the source's `columns`, `timestamp_format` or `decimal`
                in study.toml.
