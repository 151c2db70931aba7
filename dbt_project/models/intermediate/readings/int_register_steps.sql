with register_reads as (
    select
        *,
        {{ classify_repeated_reading() }} as reason
    from {{ ref('int_resolved_readings') }}
    where
        value is not null
        and file_version in (
            select files.file_version
            from {{ source('study', 'reading_files') }} as files
            where files.is_register
        )
),

latest_reads as (
    select
        * exclude (reason),
        case
            when file_version = max(file_version) over same_time then null
            when value = arg_max(value, file_version) over same_time then 'duplicate'
            else 'superseded'
        end as reason
    from register_reads
    where reason is null
    window same_time as (partition by channel, minute)
),

ordered_reads as (
    select
        * exclude (reason),
        lag({ 'minute': minute, 'value': value }) over by_time as previous_read,
        lead({ 'minute': minute, 'value': value }) over by_time as next_read
    from latest_reads
    where reason is null
    window by_time as (partition by channel order by minute)
),

constant_runs as (
    select
        *,
        count_if(value is distinct from previous_read.value) over (partition by channel order by minute) as run_id
    from ordered_reads
),

-- The reads before and after each run of equal values.
adjacent_reads as (
    select
        * exclude (previous_read, next_read, run_id),
        arg_min_null(previous_read, minute) over same_run as previous_read,
        arg_max_null(next_read, minute) over same_run as next_read
    from constant_runs
    window same_run as (partition by channel, run_id)
),

-- A drop to zero or a spike, after which the register resumes from its earlier value, is a glitch.
level_outliers as (
    select
        * exclude (previous_read, next_read),
        if(
            previous_read.value <= next_read.value
            and value not between previous_read.value and next_read.value
            and next_read.minute - previous_read.minute <= {{ get_max_step_minutes() }},
            'register_glitch', null
        ) as reason
    from adjacent_reads
),

steps as (
    select
        * exclude (reason),
        minute - lag(minute) over by_time as step_minutes,
        value - lag(value) over by_time as amount,
        amount > 0.99 * value as is_from_zero,
        case
            when step_minutes is null or step_minutes > {{ get_max_step_minutes() }} then 'register_start'
            when amount < 0 then 'register_reset'
        end as reason
    from level_outliers
    where reason is null
    window by_time as (partition by channel order by minute)
),

-- So is the step from zero back to the cumulative total at the end of a longer fault.
rate_outliers as (
    select
        * exclude (reason),
        max(if(steps.reason is null and not is_from_zero and amount > 0, amount / step_minutes, null)) over (
            partition by channel order by minute range between 1500 preceding and 1500 following
        ) as max_rate,
        coalesce(
            steps.reason, if(is_from_zero and amount / step_minutes > 100 * max_rate, 'register_glitch', null)
        ) as reason
    from steps
),

all_reads as (
    select * from rate_outliers
    {% for cte_name in ['level_outliers', 'latest_reads', 'register_reads'] %}
        union all by name
        select * from {{ cte_name }}
        where reason is not null
    {% endfor %}
)

select
    file_version,
    line_number,
    cell_index,
    channel,
    month,
    minute,
    cast(if(reason is null, step_minutes, 0) as smallint) as declared_minutes,
    value,
    amount,
    reason
from all_reads
