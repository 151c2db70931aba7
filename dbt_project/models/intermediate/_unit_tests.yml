# Minutes are since 1970-01-01 00:00 UTC. In Europe/Rome, the transitions of 2021 are at minute
# 26948220 (28 March, 01:00 UTC) and minute 27260700 (31 October, 01:00 UTC).
unit_tests:
  - name: timezone_days_locate_spring_transition
    description: The UTC offset rises from 60 to 120 minutes at 01:00 UTC.
    model: int_timezone_days
    given:
      - &rome
        input: source('study', 'source_timezones')
        rows:
          - {source_timezone: Europe/Rome, zone: Europe/Rome, fixed_offset_minutes: 0}
      - input: source('study', 'settings')
        rows:
          - {origin_minute: 0, first_day: "2021-03-28", last_day: "2021-03-28"}
    expect:
      rows:
        - &spring_day
          source_timezone: Europe/Rome
          source_date: "2021-03-28"
          origin_minute: 0
          offset_before: 60
          offset_after: 120
          transition_minute: 26948220

  - name: timezone_days_locate_autumn_transition
    description: The UTC offset falls from 120 to 60 minutes at 01:00 UTC.
    model: int_timezone_days
    given:
      - *rome
      - input: source('study', 'settings')
        rows:
          - {origin_minute: 0, first_day: "2021-10-31", last_day: "2021-10-31"}
    expect:
      rows:
        - &autumn_day
          source_timezone: Europe/Rome
          source_date: "2021-10-31"
          origin_minute: 0
          offset_before: 120
          offset_after: 60
          transition_minute: 27260700

  - name: timestamp_in_spring_gap_is_null
    description: 02:00 and 02:30 do not exist, except that an interval may end at 02:00.
    model: int_reading_timestamps
    given:
      - input: ref('stg_readings')
        format: csv
        rows: |
          line_number,commodity,source_timezone,source_timestamp,shift_minutes,may_equal_transition
          1,gas,Europe/Rome,2021-03-28 01:00:00,0,false
          2,gas,Europe/Rome,2021-03-28 02:00:00,0,false
          3,gas,Europe/Rome,2021-03-28 02:30:00,0,false
          4,gas,Europe/Rome,2021-03-28 03:00:00,0,false
          5,gas,Europe/Rome,2021-03-28 02:00:00,0,true
      - input: ref('int_timezone_days')
        rows: [*spring_day]
      - &gas_channel
        input: ref('int_channels')
        rows:
          - {commodity: gas, channel: 1}
    expect:
      rows:
        - {line_number: 1, minute: 26948160, fold_minutes: 0}
        - {line_number: 2, minute: null, fold_minutes: 0}
        - {line_number: 3, minute: null, fold_minutes: 0}
        - {line_number: 4, minute: 26948220, fold_minutes: 0}
        - {line_number: 5, minute: 26948220, fold_minutes: 0}

  - name: timestamp_in_autumn_repeated_hour_is_ambiguous
    description: 02:00 occurs twice, 60 minutes apart, unless the timestamp has a UTC offset.
    model: int_reading_timestamps
    given:
      - input: ref('stg_readings')
        format: csv
        rows: |
          line_number,commodity,source_timezone,source_timestamp,utc_offset_minutes,shift_minutes,may_equal_transition
          1,gas,Europe/Rome,2021-10-31 01:00:00,,0,false
          2,gas,Europe/Rome,2021-10-31 02:00:00,,0,false
          3,gas,Europe/Rome,2021-10-31 03:00:00,,0,false
          4,gas,Europe/Rome,2021-10-31 02:00:00,60,0,false
      - input: ref('int_timezone_days')
        rows: [*autumn_day]
      - *gas_channel
    expect:
      rows:
        - {line_number: 1, minute: 27260580, fold_minutes: 0}
        - {line_number: 2, minute: 27260640, fold_minutes: 60}
        - {line_number: 3, minute: 27260760, fold_minutes: 0}
        - {line_number: 4, minute: 27260700, fold_minutes: 0}

  - name: ambiguous_readings_follow_row_order
    description: >-
      Channel 1 has two values, 2 has one value twice, 3 has every row duplicated, and 4 is in a
      file that is sorted newest first. Channel 5 has three values, which stay on one timestamp.
    model: int_ambiguous_readings
    given:
      - input: ref('int_reading_timestamps')
        format: csv
        rows: |
          file_version,channel,line_number,minute,fold_minutes,is_at_transition,value
          0,1,1,600,60,false,1
          0,1,2,600,60,false,2
          0,2,3,600,60,false,1
          0,2,4,600,60,false,1
          0,3,5,600,60,false,1
          0,3,6,600,60,false,1
          0,3,7,600,60,false,2
          0,3,8,600,60,false,2
          1,4,9,600,60,false,2
          1,4,10,600,60,false,1
          0,5,11,600,60,false,1
          0,5,12,600,60,false,2
          0,5,13,600,60,false,3
      - input: source('study', 'reading_files')
        rows:
          - {file_version: 0, is_newest_first: false}
          - {file_version: 1, is_newest_first: true}
    expect:
      format: csv
      rows: |
        line_number,minute
        1,600
        2,660
        3,600
        4,660
        5,600
        6,600
        7,660
        8,660
        9,660
        10,600
        11,600
        12,600
        13,600

  - name: repeated_readings_in_one_file_are_duplicates_or_conflicts
    description: Of equal values the first is accepted. Of different values, none is.
    model: int_overlap_candidates
    given:
      - input: ref('int_reading_spans')
        format: csv
        rows: |
          file_version,line_number,cell_index,channel,minute,start_minute,end_minute,value,amount,may_overlap
          0,1,0,1,0,0,60,1,1,true
          0,2,0,1,0,0,60,1,1,true
          0,3,0,1,60,60,120,2,2,true
          0,4,0,1,60,60,120,9,9,true
          0,5,0,2,60,60,120,5,5,true
    expect:
      rows:
        - {line_number: 1, reason: null}
        - {line_number: 2, reason: duplicate}
        - {line_number: 3, reason: conflict}
        - {line_number: 4, reason: conflict}
        - {line_number: 5, reason: null}

  - name: later_file_supersedes_earlier_reading
    description: The later file's reading is accepted. The earlier one is a duplicate if it is equal.
    model: int_overlap_candidates
    given:
      - input: ref('int_reading_spans')
        format: csv
        rows: |
          file_version,line_number,cell_index,channel,minute,start_minute,end_minute,value,amount,may_overlap
          0,1,0,1,0,0,60,1,1,true
          0,2,0,1,60,60,120,2,2,true
          1,3,0,1,0,0,60,1,1,true
          1,4,0,1,60,60,120,7,7,true
    expect:
      rows:
        - {line_number: 1, reason: duplicate}
        - {line_number: 2, reason: superseded}
        - {line_number: 3, reason: null}
        - {line_number: 4, reason: null}

  - name: overlap_requires_half_of_shorter_reading
    description: Readings that share 30 of 60 minutes are rejected, and those that share 1 are not.
    model: int_overlap_candidates
    given:
      - input: ref('int_reading_spans')
        format: csv
        rows: |
          file_version,line_number,cell_index,channel,minute,start_minute,end_minute,value,amount,may_overlap
          0,1,0,1,0,0,60,1,1,true
          0,2,0,1,30,30,90,1,1,true
          0,3,0,2,0,0,60,1,1,true
          0,4,0,2,59,59,119,1,1,true
    expect:
      rows:
        - {line_number: 1, reason: overlap}
        - {line_number: 2, reason: overlap}
        - {line_number: 3, reason: null}
        - {line_number: 4, reason: null}
