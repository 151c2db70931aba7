with rejections as (
    select
        file_version,
        line_number,
        cell_index,
        -- Applies only to a row that has no rejection_reason from ingestion.
        'nonexistent_time' as reason
    from {{ ref('int_reading_timestamps') }}
    where minute is null or value is null
    {% for name in ['int_register_steps', 'int_overlap_candidates'] %}
        union all
        select
            file_version,
            line_number,
            cell_index,
            reason
        from {{ ref(name) }}
        where reason is not null
    {% endfor %}
),

rejected as (
    select
        readings.*,
        coalesce(readings.rejection_reason, rejections.reason) as reason
    from {{ ref('stg_readings') }} as readings
    inner join rejections
        on
            readings.file_version = rejections.file_version
            and readings.line_number = rejections.line_number
            and readings.cell_index = rejections.cell_index
)

select
    rejected.source_file,
    rejected.line_number as line,
    rejected.meter_id,
    rejected.commodity,
    coalesce(
        rejected.unparsed_timestamp,
        concat(
            rejected.source_timestamp + to_minutes(rejected.shift_minutes),
            if(rejected.utc_offset_minutes < 0, '-', '+')
            || strftime({{ from_epoch_minute('abs(rejected.utc_offset_minutes)') }}, '%H:%M')
        )
    ) as timestamp,
    rejected.value,
    nullif(rejected.unparsed_value, '') as unreadable_value,
    rejected.reason,
    partitions.partition_key
from rejected
inner join {{ source('study', 'partitions') }} as partitions
    on
        rejected.hash_bucket = partitions.hash_bucket
        and cast(date_trunc('month', rejected.source_timestamp) as date) = partitions.month
order by rejected.source_file, rejected.line_number, rejected.cell_index
