"""The run history: one Parquet row per analyzed run."""
