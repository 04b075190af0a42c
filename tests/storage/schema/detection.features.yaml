RunSample:
  array:
    path: bytes
    trace_id: bytes
    start: int
    duration: int
    model_calls: int | None
    input_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    turn_output_tokens: list[int | None]
    answer: AnswerFeatures | None
    request_sketch: bytes | None
