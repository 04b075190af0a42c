CallConfig:
  array:
    components: dict[str, str]
    tools: list[str] | None
    parameters: list[str]
CallSite:
  map:
    id: str
    config: CallConfig
    is_entry_point: bool
    confirmation_count: int
    last_run: int
    absent_components: list[str]
    alternative_configs: list[CallConfig]
    telemetry_key: str
    parameter_presence: PresenceCounter | None
ComponentFilterState:
  map:
    masked: list[str]
    unmatched_values: dict[str, dict[str, int]]
FingerprinterState:
  map:
    component_filter: ComponentFilterState
    template_registry: TemplateRegistryState
    behavior: VersionTrackerState
    runtime: VersionTrackerState
    sub_agents: list[tuple[AgentId, FingerprinterState]]
LayerVersion:
  map:
    id: int
    components: dict[str, str]
    call_sites: list[CallSite]
    layer: dict[str, str]
    changed_components: dict[str, str]
    base_id: int | None
    min_runs: int
    mergeable: bool
    run_count: int
    first_run: int
    last_run: int
    established: bool
    stable_digest: str | None
    last_call_site_id: int
    call_site_presence: PresenceCounter | None
    tool_presence: PresenceCounter | None
PresenceCounter:
  array:
    observation_count: int
    records: dict[str, PresenceRecord]
    current_members: list[str]
    pending_count: int
    has_varied: bool
PresenceRecord:
  array:
    first_index: int
    last_index: int
    count: int
    longest_absence: int
PromptTemplate:
  map:
    digest: str
    pattern: str
    first_run: int
    last_run: int
    first_seen: int
    last_seen: int
    run_count: int
    is_entry_point: bool
    partial_token_count: int
    truncated: bool
    narrower_digest: str | None
    absorbed_patterns: list[str]
    slot_boundaries: list[SlotBoundary]
    last_slot_values: list[str]
    text: str | None
SlotBoundary:
  array:
    common_tokens: str
    streak: int
    longest_streak: int
    value_count: int
    token_counts: dict[str, int]
TemplateRegistryState:
  map:
    templates: dict[str, PromptTemplate]
    truncated_since_run: int | None
    token_key_id: str | None
VendorStats:
  array:
    vendor: Vendor
    first_seen: int
    last_seen: int
    first_run: int
    last_run: int
    call_count: int
    recent_call_count: float
    response_ids: list[str]
VendorTrackerState:
  map:
    run_count: int
    stats: list[VendorStats]
    recent_change_count: int
VersionTrackerState:
  map:
    versions: list[LayerVersion]
    run_count: int
    last_version_id: int
    warmed_up: bool
    current_id: int | None
    learning_start: int
