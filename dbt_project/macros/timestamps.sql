{% macro to_epoch_minute(timestamp) -%}
    cast(epoch_us({{ timestamp }}) // 60000000 as integer)
{%- endmacro %}

{% macro from_epoch_minute(minute) -%}
    make_timestamp(cast({{ minute }} as bigint) * 60000000)
{%- endmacro %}

{# Returns the UTC offset of `zone` at `utc_minute`, in minutes. #}
{% macro get_utc_offset(zone, utc_minute) -%}
    {{ to_epoch_minute("timezone(" ~ zone ~ ", to_timestamp(60.0 * (" ~ utc_minute ~ ")))") }} - ({{ utc_minute }})
{%- endmacro %}

{#
    Adds `minute`, the time since the study's origin, to `relation`. It needs `source_timezone`,
    `source_timestamp`, `utc_offset_minutes`, `shift_minutes` and `may_equal_transition`: the end
    of an interval, or the start of a day, may be the exact time of a daylight-saving transition.

    `minute` is NULL for a nonexistent local time. For an ambiguous one it is the first
    occurrence, and the second is `fold_minutes` later.
#}
{% macro convert_timestamps(relation) -%}
    select
        source_rows.*,
        {{ to_epoch_minute('source_rows.source_timestamp') }} as local_minute,
        local_minute - days.offset_before as minute_if_before,
        local_minute - days.offset_after as minute_if_after,
        minute_if_before = days.transition_minute and source_rows.may_equal_transition as is_at_transition,
        minute_if_before < days.transition_minute or is_at_transition as is_valid_before,
        minute_if_after >= days.transition_minute as is_valid_after,
        source_rows.shift_minutes + case
            when source_rows.utc_offset_minutes is not null
                then local_minute - source_rows.utc_offset_minutes - days.origin_minute
            when is_valid_before then minute_if_before
            when is_valid_after then minute_if_after
        end as minute,
        cast(if(
            is_valid_before and is_valid_after and source_rows.utc_offset_minutes is null,
            minute_if_after - minute_if_before,
            0
        ) as smallint) as fold_minutes,
        days.month
    from {{ relation }} as source_rows
    inner join {{ ref('int_timezone_days') }} as days
        on
            source_rows.source_timezone = days.source_timezone
            and cast(source_rows.source_timestamp as date) = days.source_date
{%- endmacro %}

{#
    Returns whether a row with an ambiguous local time is its second occurrence, by `row_order`
    within `series_keys`. `value` is compared too, so that a file with every row duplicated gives
    two hours and not four. Three distinct values stay on one timestamp, and conflict.
#}
{% macro is_second_occurrence(series_keys, value, row_order) -%}
    {% set same_time = 'partition by ' ~ series_keys ~ ', minute' -%}
    case count(distinct hash({{ value }})) over ({{ same_time }})
        when 1 then
            row_number() over ({{ same_time }} order by {{ row_order }}) > 1
            or (is_at_transition and count(*) over ({{ same_time }}) = 1)
        when 2 then
            hash({{ value }}) <> first_value(hash({{ value }})) over ({{ same_time }} order by {{ row_order }})
        else false
    end
{%- endmacro %}
