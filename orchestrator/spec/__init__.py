"""From pipeline.toml to frozen, validated values."""
