"""Command definitions. Each command imports its implementation when it runs, so that `--help` starts quickly."""
