UsageMonitor:
  array:
    references: dict[Literal['input_tokens', 'latency'], _MeasureReference]
    conversation_lengths: dict[int, int]
    run_count: int
_MeasureReference:
  array:
    strata: dict[tuple[int, int, int, str], tuple[int, float]]
    run_count: int
    increase: _ShiftTest
    decrease: _ShiftTest
_ShiftTest:
  array:
    null_count: int
    statistic: float
    onset: int
    run_count: int
    expected_sum: float
    observed_sum: float
