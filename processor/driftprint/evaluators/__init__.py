"""User-configured checks and providers that evaluate each completed run."""
