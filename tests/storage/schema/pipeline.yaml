BackfillWindow:
  array:
    horizon: int
    expiry_time: int
BackfilledAgent:
  array:
    horizon: int
    has_live_runs: bool
