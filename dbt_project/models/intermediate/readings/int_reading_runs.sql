-- A wide spacing may be a long interval or missing readings. It is accepted as the interval if it
-- is stable, or equals the nearest stable interval before or after it. No window here exceeds three
-- days, so a month's result does not depend on which other months are in the batch.
{% set time_order = 'order by day_start, first_minute, file_version, declared_minutes' %}
{% set max_distance_minutes = 3000 %}

with runs as (
    select
        *,
        if(is_only_run and run_length = 1, 1440, spacing_minutes) as step_minutes,
        day_start + first_minute as run_start
    from {{ ref('int_day_runs') }}
),

stable_intervals as (
    select
        *,
        case
            when declared_minutes > 0 then declared_minutes
            when run_length >= 8 then step_minutes
            when
                is_only_run and (
                    {% for offset_function in ['lag', 'lead'] %}
                        {{ 'or' if not loop.first }} (
                            abs({{ offset_function }}(run_start) over by_time - run_start) between 1380 and 1500
                            and {{ offset_function }}(if(is_only_run, step_minutes, 0)) over by_time = step_minutes
                        )
                    {% endfor %}
                )
                then step_minutes
        end as stable_minutes,
        -- Packs the day and its stable interval into one integer.
        cast(day_start as bigint) * 10000 + stable_minutes as packed_interval
    from runs
    window by_time as (partition by channel {{ time_order }})
),

nearest_stable_intervals as (
    select
        *,
    {% for scope, keys in [('file', 'channel, file_version'), ('channel', 'channel')] %}
        last_value(packed_interval ignore nulls) over (
            partition by {{ keys }} {{ time_order }} rows unbounded preceding
            ) as previous_in_{{ scope }},
        first_value(packed_interval ignore nulls) over (
            partition by {{ keys }} {{ time_order }} rows between current row and unbounded following
            ) as next_in_{{ scope }}{{ ',' if not loop.last }}
    {% endfor %}
    from stable_intervals
),

candidates as (
    select
        * exclude (packed_interval, previous_in_file, next_in_file, previous_in_channel, next_in_channel),
    {% for name in ['previous_in_file', 'next_in_file', 'previous_in_channel', 'next_in_channel'] %}
        if(abs({{ name }} // 10000 - day_start) <= {{ max_distance_minutes }}, {{ name }} % 10000, null)
            as {{ name }}{{ ',' if not loop.last }}
    {% endfor %}
    from nearest_stable_intervals
),

inferred_intervals as (
    select
        candidates.*,
        case
            when candidates.stable_minutes is not null then candidates.stable_minutes
            when candidates.step_minutes in (candidates.previous_in_file, candidates.next_in_file)
                then candidates.step_minutes
            else least(
                if(candidates.step_minutes = 1440 and candidates.is_only_run, 1440, candidates.min_spacing_minutes),
                coalesce(
                    least(candidates.previous_in_file, candidates.next_in_file),
                    least(candidates.previous_in_channel, candidates.next_in_channel),
                    -- With no stable interval in range, one above an hour needs a uniform day.
                    case
                        when candidates.is_only_run and candidates.run_length >= 4 then candidates.step_minutes
                        when candidates.step_minutes < 1440 then 60
                        when files.min_interval_minutes between 1380 and 1500 then 1440
                        else least(files.min_interval_minutes, 60)
                    end
                )
            )
        end as inferred_minutes
    from candidates
    inner join {{ source('study', 'reading_files') }} as files
        on candidates.file_version = files.file_version
),

spans as (
    select
        *,
        first_minute = if(is_interval_end, day_minutes - 1, 0) as is_at_midnight,
        cast(if(inferred_minutes = 1440 and is_at_midnight, day_minutes, inferred_minutes) as integer)
            as duration_minutes,
        if(is_interval_end, 1 - duration_minutes, 0) as start_offset,
        run_start + start_offset as span_start,
        day_start + last_minute + start_offset + duration_minutes as span_end
    from inferred_intervals
)

select
    channel,
    file_version,
    day_start,
    declared_minutes,
    first_minute,
    last_minute,
    duration_minutes,
    start_offset,
    (
        has_repeated_timestamps
        or duration_minutes > spacing_minutes
        or span_start < max(span_end) over (by_start rows between unbounded preceding and 1 preceding)
        or span_end > lead(span_start) over by_start
    ) is true as may_overlap
from spans
window by_start as (partition by channel order by span_start)
