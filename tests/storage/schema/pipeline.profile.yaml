AgentState:
  map:
    id: AgentId
    service: str
    event_time: EventTimeTracker
    totals: AgentTotals | None
    tools: dict[str, ToolUsage]
    coverage: Coverage | None
    profile_manager: ProfileManagerState | None
    profile_by_run: dict[bytes, str]
    lru_sequence: int
    destinations: DestinationRegistryState | None
    violation_times: dict[str, int]
    usage: UsageMonitor | None
    relearning_end: int
    side_effects: SideEffectTracker | None
ArgumentStatistics:
  array:
    use_count: int
    sources: dict[str, SourceStatistics]
    escalation_times: dict[Literal['info', 'warning', 'critical'], int]
CandidateRuns:
  map:
    layer: Literal['behavior', 'runtime', 'observed']
    version_id: int
    runs: list[Run]
ChangeLog:
  array:
    entries: list[ChangeLogEntry]
ChangeLogEntry:
  array:
    run_number: int
    time: int
    kind: Literal['drift', 'risk', 'policy', 'fingerprint', 'vendor', 'telemetry', 'baseline', 'usage']
    label: Literal['drifted', 'recovered', 'accepted', 'traffic_shift', 'new_task', 'escalation', 'violation', 'invalidated', 'probing', 'carried_forward', 'behavior_held', 'behavior_changed', 'inconclusive', 'new_model', 'new_fingerprint', 'shows_more', 'shows_less', 'reset', 'pinned', 'imported', 'forgotten', 'allowed', 'snoozed', 'undone', 'cost_regression', 'latency_regression']
    subject: str
    text: str
DestinationRegistryState:
  map:
    run_count: int
    arguments: dict[str, ArgumentStatistics]
    singletons: dict[str, DestinationUse]
    recurring: dict[str, int]
    escalated: dict[str, DestinationUse]
DestinationUse:
  array:
    argument_keys: tuple[str, str]
    source_key: str
    time: int
EventTimeTracker:
  array:
    last_seen: int
    max_idle_time: int
    watermark: int
    window_starts: list[int]
    delayed_streak: int
    late_lag: int
    late_since: int | None
    idle_end: int
    previous_max_idle_time: int
    mean_delayed_streak: float
FieldProjectionState:
  array:
    example_values: dict[tuple[str, str], bool | str | list[str | Action] | None]
    recent_misses: list[tuple[int, list[tuple[str, str]]]]
    ignored_fields: list[str]
ProfileManagerState:
  map:
    profiles: list[tuple[ProfileState, Rollout]]
    fingerprinter: FingerprinterState
    router: RouterState
    vendors: VendorTrackerState
    change_log: ChangeLog
ProfileState:
  array:
    digest: str
    run_count: int
    first_seen: int
    last_seen: int
    lacks_tool_calls: bool
    mismatch_streak: int
    monitors: dict[bool, DriftMonitorState]
    classifier: ModeClassifierState
    projection: FieldProjectionState
    nearby_changes: list[str]
    segments: SegmentTrackerState
    action_samples: list[RunSample] | None
Resolution:
  map:
    tools: list[str]
    destinations: list[str]
    findings: list[OpenFinding]
    profiles: dict[str, ProfileState | None]
Rollout:
  map:
    fingerprint: FingerprintView
    behavior_id: int
    runtime_ids: list[int]
    predecessor_digest: str | None
    state: Literal['new', 'stable', 'comparing', 'probing']
    test: RolloutTest | None
    last_run: int
    mean_interval: float
    returned: bool
RolloutTest:
  map:
    start_time: int
    changes: list[ComponentChange]
    runtime_ids: list[int]
    previous_fingerprint: FingerprintView | None
    runs: list[Run]
    last_analysis_size: int
RouterState:
  map:
    run_count: int
    streak: int
    last_version_ids: tuple[int, int]
    candidates: list[CandidateRuns]
SegmentTrackerState:
  array:
    monitors: dict[str, DriftMonitorState]
    counts: dict[str, float]
    total_count: float
    recent_segments: dict[bytes, str]
    incident_segment: str | None
SideEffectTracker:
  map:
    monitors: dict[str, SideEffectMonitor]
    run_count: int
SourceStatistics:
  array:
    singleton_count: int
    last_singleton_time: int
ToolUsage:
  array:
    is_known: bool
    call_count: int
    failure_count: int
    escalated_at: int | None
    annotations: ToolDefinition | None
    action_risk: Literal['read', 'write', 'destructive'] | None
    content_run_count: int
    paged_trace_id: bytes | None
    repeat_count: int
    calls_before_content: int
UndoLog:
  map:
    records: list[UndoRecord]
UndoRecord:
  map:
    decision: Decision
    resolution: Resolution
_AgentRecord:
  array:
    last_deploy_time: int | None
    last_vendor_change: _VendorChange | None
    incidents: dict[str, _IncidentRecord]
    recorded_ids: list[str]
_IncidentRecord:
  array:
    onset: int
    window: int
    vendors: list[str]
    diagnosis: Diagnosis
    opened_as_lead: bool
_VendorChange:
  array:
    time: int
    vendors: list[str]
    text: str
