{# Returns the rejection reason of a row whose file has other rows with the same timestamp. #}
{% macro classify_repeated_reading() -%}
    {% set same_time = 'partition by channel, file_version, minute' -%}
    case
        when min(value) over ({{ same_time }}) <> max(value) over ({{ same_time }}) then 'conflict'
        when row_number() over ({{ same_time }} order by line_number, cell_index) > 1 then 'duplicate'
    end
{%- endmacro %}

{# Repeats each row of `relation` for every `hour` that overlaps `start_minute` to `end_minute`. #}
{% macro split_by_hour(relation) -%}
    select
        spans.*,
        spans.start_minute // 60 + hour_offsets.hour_offset as hour,
        least(spans.end_minute, 60 * hour + 60) - greatest(spans.start_minute, 60 * hour) as covered_minutes
    from {{ relation }} as spans
    inner join (
        select cast(range as integer) as hour_count, cast(unnest(range(range)) as integer) as hour_offset
        from range(1, {{ get_max_step_minutes() }} // 60 + 2)
    ) as hour_offsets
        on (spans.end_minute - 1) // 60 - spans.start_minute // 60 + 1 = hour_offsets.hour_count
{%- endmacro %}

{# Returns the longest time between two register reads over which their difference is prorated. #}
{% macro get_max_step_minutes() -%} 4320 {%- endmacro %}

{# Rounding makes the sum independent of the order of summation. #}
{% macro sum_rounded(amount) -%}
    {{ round_amount('sum(' ~ amount ~ ')') }}
{%- endmacro %}

{% macro round_amount(amount) -%}
    round({{ amount }}, 9)
{%- endmacro %}

{# Selects the columns of clean.meter_hourly for the channels that satisfy `condition`. #}
{% macro select_hourly_series(condition) -%}
    select
        channels.meter_id,
        channels.commodity,
        grid.hour_utc,
        hours.consumption,
        hours.covered_minutes / 60 as coverage,
        hours.interval_minutes,
        hours.partition_key
    from {{ ref('int_meter_hours') }} as hours
    inner join {{ ref('int_channels') }} as channels on hours.channel = channels.channel
    inner join {{ ref('int_hour_grid') }} as grid on hours.hour = grid.hour
    where {{ condition }}
{%- endmacro %}
