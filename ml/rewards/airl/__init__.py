"""The adversarial phase. Only this package imports imitation and stable-baselines3."""
