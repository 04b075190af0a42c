BaselineFile:
  map:
    format: str
    version: int
    checksum: str | None
    agent: str
    namespace: str
    id: str
    fingerprint: _FingerprintRecord
    masks: list[str]
    known_tools: list[str]
    paths: list[CallPath]
    runs: list[_RunRecord]
  omitted defaults:
    checksum: None
_AnswerRecord:
  array:
    characters: int
    sentences: int
    format: str
    refusal: bool
_FingerprintRecord:
  map:
    sum: str
    behavior: dict[str, str]
    runtime: dict[str, str]
    slots: list[str]
_RunRecord:
  array:
    start: int
    duration: int
    path_index: int
    model_calls: int | None
    input_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    turn_output_tokens: list[int | None]
    answer: _AnswerRecord | None
