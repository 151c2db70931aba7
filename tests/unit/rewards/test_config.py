"""Validation of `[rewards]`, and detection of the fitting method."""

import sys

import pytest
from pydantic import ValidationError

from meterhouse.ml.rewards.config import RewardConfig, detect_fit_method


@pytest.mark.parametrize("values", [{"hot_utci_c": 24}, {"max_homes": 6}, {"sedes": 2}])
def test_invalid_config_is_rejected(values):
    with pytest.raises(ValidationError):
        RewardConfig(**values)


@pytest.mark.parametrize("module_name", ["imitation", "tensorboard"])
def test_missing_optional_module_selects_exact_method(monkeypatch, module_name):
    monkeypatch.setitem(sys.modules, module_name, None)
    assert detect_fit_method() == "exact"
