"""OpenDSM's hourly model. It runs in a peer environment, so it imports nothing from the project."""

import logging
import sys
import time
import warnings
from pathlib import Path

import pandas as pd
from opendsm import eemeter


def predict_meter(rows: pd.DataFrame) -> pd.DataFrame | None:
    """Fit on one meter's baseline `rows` with default settings, and predict its other rows."""
    timestamps = pd.DatetimeIndex(rows["hour_utc"], tz="UTC").tz_convert(rows["timezone"].iloc[0])
    hours = pd.DataFrame(
        {
            "observed": rows["consumption"].to_numpy(float),
            "temperature": rows["temperature_c"].to_numpy(float) * 1.8 + 32,
        },
        index=timestamps.as_unit("ns"),
    )
    is_baseline = rows["is_baseline"].to_numpy()
    start_time = time.process_time()
    baseline_data = eemeter.HourlyBaselineData(hours[is_baseline], is_electricity_data=True)
    try:
        model = eemeter.HourlyModel().fit(baseline_data, ignore_disqualification=True)
    except ValueError as error:
        print(f"OpenDSM cannot fit {rows['meter_id'].iloc[0]}: {str(error).splitlines()[0]}")
        return None
    reporting_data = eemeter.HourlyReportingData(hours[~is_baseline], is_electricity_data=True)
    predictions = model.predict(reporting_data, ignore_disqualification=True)["predicted"]
    return pd.DataFrame(
        {
            "meter_id": rows["meter_id"].iloc[0],
            "hour_utc": predictions.index.tz_convert(None).as_unit("us"),
            "opendsm": predictions.to_numpy(),
            "cpu_seconds": time.process_time() - start_time,
        }
    )


def main(directory: Path) -> None:
    """Read in.parquet from `directory`, and write the predictions to out.parquet."""
    warnings.simplefilter("ignore")
    logging.disable()
    readings = pd.read_parquet(directory / "in.parquet")
    meter_frames = [rows for _, rows in readings.groupby("meter_id")]
    predict_meter(meter_frames[0])  # a warm-up, which excludes compilation from the timings
    pd.concat(map(predict_meter, meter_frames)).to_parquet(directory / "out.parquet", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
