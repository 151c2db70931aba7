with aggregated as (
    select
        area_id,
        variable,
        case
            when count(tract) = 0 then any_value(value)
            -- A count requires every tract of the ZIP code, and a rate at least half by ratio.
            when bool_or(is_count) then if(count(value) = count(*), round(sum(value * ratio), 9), null)
            when sum(ratio) filter (where value is not null) >= sum(ratio) / 2
                then round(sum(value * weight) / nullif(sum(weight), 0), 9)
        end as value
    from {{ ref('stg_areas') }}
    group by all
)

select * from aggregated
where value is not null
