"""Weather-normalised baselines, and the change in consumption measured against them."""
