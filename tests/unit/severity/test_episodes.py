from datetime import date, timedelta

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from meterhouse.ml.severity import tables
from meterhouse.ml.severity.config import SeverityConfig
from meterhouse.ml.severity.episodes import find_episodes

START_DATE = date(2020, 1, 1)
CONFIG = SeverityConfig(calm_days=4)


def find_episode_indices(sequence):
    """Return the (start, peak, end) indices of the episodes in `sequence`.

    Each character is a day: a digit is its level, and H is a holiday predicted as level 5.
    """
    daily = pl.DataFrame(
        {
            "date": [START_DATE + timedelta(index) for index in range(len(sequence))],
            "predicted_level": [5 if symbol == "H" else int(symbol) for symbol in sequence],
            "is_day_off": [symbol == "H" for symbol in sequence],
        }
    ).with_columns(
        *(
            (pl.col("predicted_level") == level).alias(name)
            for level, name in enumerate(tables.PROBABILITY_COLUMNS)
        ),
        area_id=pl.lit("a"),
        basis=pl.lit("own_labels"),
        is_reliable=True,
    )
    episodes = find_episodes(daily, CONFIG)
    return episodes.select((pl.col("^.*_date$") - START_DATE).dt.total_days()).rows()


def find_episodes_sequentially(sequence):
    """Return the (start, end) indices of the episodes, from a reference state machine."""
    episodes, elevated_run, low_run_length, last_elevated_index = [], [], 0, None
    for index, symbol in enumerate(sequence):
        if symbol == "H":
            continue
        is_in_episode = bool(episodes) and episodes[-1][1] is None
        if int(symbol) >= 2:
            elevated_run, low_run_length, last_elevated_index = [*elevated_run, index], 0, index
            if len(elevated_run) == 3 and not is_in_episode:
                episodes.append((elevated_run[0], None))
        else:
            elevated_run, low_run_length = [], low_run_length + 1
            if low_run_length == CONFIG.calm_days and is_in_episode:
                episodes[-1] = (episodes[-1][0], last_elevated_index)
    return episodes


def test_episode_starts_after_episode_days_and_ends_after_calm_days():
    assert find_episode_indices("0220330") == []
    assert find_episode_indices("02022411130000") == [(3, 5, 9)]
    assert find_episode_indices("0232000") == [(1, 2, None)]


def test_holidays_neither_start_nor_interrupt_an_episode():
    assert find_episode_indices("022HHHH0") == []
    assert find_episode_indices("02HH230000") == [(1, 5, 5)]


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from(["0", "11", "000", "2", "33", "242", "H"]), min_size=1, max_size=20)
)
def test_episodes_match_sequential_reference_implementation(runs):
    sequence = "".join(runs)
    actual = [(start, end) for start, _, end in find_episode_indices(sequence)]
    assert actual == find_episodes_sequentially(sequence)
