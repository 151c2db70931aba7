"""study.toml: what it may say, and how its mistakes are explained."""
