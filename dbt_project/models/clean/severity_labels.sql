with levels as (
    select
        mobility.area_id,
        mobility.date,
        cast(
            {% for threshold_index in range(1, 6) %}
                {{ '+' if not loop.first }}
                cast(mobility.retail_recreation_pct < settings.thresholds_pct[{{ threshold_index }}] as integer)
            {% endfor %}
            as tinyint
        ) as label_level
    from {{ ref('mobility') }} as mobility
    cross join {{ source('study', 'settings') }} as settings
),

series as (
    select
        area_id,
        min(date) as first_date,
        max(date) as last_date,
        list_median(min_by(label_level, date, 7)) >= 2 as starts_in_crisis
    from levels
    group by area_id
),

days as (
    select distinct local_date from {{ ref('calendar') }}
)

-- Days before a series have level 0. If it starts in a crisis, the preceding year is NULL.
select
    series.area_id,
    days.local_date as date,
    case
        when days.local_date >= series.first_date then levels.label_level
        when not series.starts_in_crisis or days.local_date < series.first_date - 365 then cast(0 as tinyint)
    end as label_level
from series
inner join days on series.last_date >= days.local_date
left join levels on series.area_id = levels.area_id and days.local_date = levels.date
