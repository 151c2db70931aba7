with converted as (
    {{ convert_timestamps(ref('stg_readings')) }}
)

select
    converted.file_version,
    converted.line_number,
    converted.cell_index,
    channels.channel,
    converted.month,
    -- A timestamp without a value is kept, because it helps to infer the meter's interval.
    if(converted.rejection_reason in ('bad_timestamp', 'missing_meter_id', 'not_selected'), null, converted.minute)
        as minute,
    converted.fold_minutes,
    converted.is_at_transition,
    coalesce(converted.interval_minutes, cast(0 as smallint)) as declared_minutes,
    if(converted.rejection_reason is null, converted.value, null) as value
from converted
inner join {{ ref('int_channels') }} as channels
    on converted.meter_id is not distinct from channels.meter_id and converted.commodity = channels.commodity
