ClusteringState:
  array:
    established: list[Mode]
    candidates: list[Mode]
    window: list[int]
Mode:
  array:
    id: str
    seed_path: CallPath
    center: CallPath
    last_seen: int
    established_at: int | None
    recent_count: int
    center_votes: int
    alternative_votes: dict[CallPath, int]
    output_tokens: float | None
    duration: float
ModeClassifierState:
  array:
    clustering: ClusteringState
    expected: list[str | None]
