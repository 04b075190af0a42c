# The structs of format 1, as release 0.1.0 stored them. This file is frozen.
# `array` structs are stored by position and `map` structs by field name. `Envelope[T]` is (1, list[Facts], T), and a
# `TemplateIndex` within T refers to that list.

Accept:
  tag: accept
  map:
    agent: AgentId
    time: int
    reason: str
AgentId:
  array:
    name: str
    namespace: str
AgentState:
  map:
    id: AgentId
    service: str
    last_seen: int
    totals: Totals | None
    tools: dict[str, ToolUse]
    coverage: Coverage | None
    lifecycle: LifecycleState | None
    judged_elsewhere: dict[bytes, str]
    ticket: int
AgentView:
  map:
    agent: AgentId
    service: str
    last_seen: int
    totals: Totals
    profiles: list[ProfileView]
    tools: list[ToolView]
    vendors: list[VendorView]
    shows: list[str]
    gaps: list[str]
Answer:
  array:
    characters: int
    sentences: int
    format: str
    ending: int
    refusal: bool
Attendance:
  array:
    occasions: int
    records: dict[str, Record]
    present: list[str]
    repeats: int
    varied: bool
Baseline:
  array:
    id: str
    frozen: bool
    agent: AgentId | None
    size: int
    first: int | None
    last: int | None
    batches: list[bytes]
    latest_pick: int
BaselineView:
  map:
    id: str
    runs: int
    first: int | None
    last: int | None
    frozen: bool
Batch:
  array:
    spans: list[Span]
    names: dict[str, str]
    analyzed: int
    ignored: int
Case:
  array:
    incident: Incident
    symptom: Symptom
    runs: int
    described: int
Change:
  map:
    layer: str
    component: str
    before: str | None
    after: str | None
    text: str
Check:
  map:
    name: str
    result: str
    detail: str
    advice: str
ClusteringState:
  array:
    established: list[Mode]
    candidates: list[Mode]
    window: list[int]
Configuration:
  array:
    setups: list[ModelSetup]
    mcp_servers: list[str]
    declared: list[tuple[str, str]]
    runtime: list[tuple[str, str]]
    library: str | None
Conversation:
  array:
    last: int
    runs: int
    evidence: float
    heard: list[int]
Conversations:
  array:
    held: dict[int, Conversation]
Coverage:
  array:
    runs: int
    last_seen: dict[str, int]
    last_missed: dict[str, int]
    library: str | None
DetectorState:
  array:
    rankings: list[Ranking]
    winnings: bytes
    suspects: Suspects
    rarity: float
Difference:
  map:
    subject: str
    before: float
    after: float
    text: str
Evaluation:
  array:
    agent: AgentId
    trace_id: bytes
    span_id: bytes
    time: int
    name: str
    passed: bool | None
    score: float | None
    explanation: str
    error_type: str | None
    foreign: bool
Evaluator:
  array:
    passed: int
    failed: int
    pending: list[tuple[int, bytes | None]]
    suspects: Suspects
Event:
  array:
    run: int
    time: int
    kind: str
    label: str
    subject: str
    text: str
ExportedBaseline:
  map:
    agent: AgentId
    id: str
    fingerprint: FingerprintView
    masks: list[str]
    known_tools: list[str]
    runs: list[Run]
Facts:
  array:
    role: int
    origin: Origin
    name: str | None
    failed: bool
    paused: bool
    setup: ModelSetup | None
    vendor: Vendor | None
    finish: str | None
    agent: str | None
    chosen_agent: str | None
    remote: bool
    mcp: bool
    mcp_server: str | None
    declared: list[tuple[str, str]]
    runtime: list[tuple[str, str]]
Finding:
  map:
    kind: str
    label: str
    agent: AgentId
    time: int
    trace_id: bytes
    span_id: bytes
    fingerprint: str
    baseline_id: str
    explanation: str
    severity: str
    subject: str
    score: float | None
    incident: Incident | None
    changes: list[Change]
FingerprintView:
  map:
    sum: str
    behavior: dict[str, str]
    runtime: dict[str, str]
    slots: list[str]
FingerprinterState:
  map:
    masks: MasksState
    phrasebook: PhrasebookState
    behavior: VersionsState
    runtime: VersionsState
    sub_agents: list[tuple[AgentId, FingerprinterState]]
Finished:
  array:
    runs: list[Run]
    evaluations: list[Evaluation]
    fragments: list[Fragment]
    unplaced: list[Span]
Forget:
  tag: forget
  map:
    agent: AgentId
    time: int
    reason: str
Found:
  tag: Found
  array:
    finding: Finding
Fragment:
  array:
    steps: list[Span]
GapEnd:
  array:
    marks: str
    streak: int
    longest: int
    fillers: int
    outermost: dict[str, int]
Import:
  tag: import
  map:
    baseline: ExportedBaseline
    agent: AgentId
    time: int
    reason: str
Incident:
  map:
    id: str
    onset: int
    opened: int
    effect: float
    differences: list[Difference]
    example_traces: list[str]
    runs: int
    nearby_changes: list[str]
    closed: int | None
    outcome: str | None
Latest:
  map:
    time: int
    trace_id: bytes
    subject: str
LensState:
  array:
    examples: dict[tuple[str, str], bool | str | list[str] | None]
    misses: list[tuple[int, list[tuple[str, str]]]]
    unused: list[str]
LifecycleState:
  map:
    profiles: list[tuple[ProfileState, TenureState]]
    fingerprints: FingerprinterState
    succession: SuccessionState
    vendors: VendorsState
    timeline: Timeline
MasksState:
  map:
    varying: list[str]
    strays: dict[str, dict[str, int]]
Mode:
  array:
    id: str
    founder: Path
    center: Path
    last_seen: int
    established: int | None
    recent: int
    center_votes: int
    rival_votes: dict[Path, int]
    output_tokens: float | None
    duration: float
ModeView:
  map:
    id: str
    name: str
    runs: int
    share: float
    path: Path
ModelSetup:
  array:
    provider: str | None
    model: str | None
    knobs: list[tuple[str, str | int | float | bool]]
    prompt: Prompt | None
    tools: list[ToolDefinition] | None
News:
  map:
    label: str
    explanation: str
    incident: Incident | None
Order:
  tag: Order
  array:
    id: str
    agent: AgentId
    command: Accept | Reset | Pin | Import | Forget | None
Origin:
  array:
    service: str
    namespace: str
    library: str | None
    agent: str | None
    chosen_agent: str | None
    declared: list[tuple[str, str]]
    runtime: list[tuple[str, str]]
Parcel:
  array:
    slot: int
    finished: Finished
Path:
  array:
    turns: list[list[ToolCall]] | None
    ending: str | None
PhrasebookState:
  map:
    wordings: dict[str, Wording]
    short_since: int | None
Pin:
  tag: pin
  map:
    runs: list[Run]
    agent: AgentId
    time: int
    reason: str
Portrait:
  tag: Portrait
  array:
    agent: AgentId
    view: AgentView | None
ProfileState:
  array:
    sum: str
    runs: int
    first_seen: int
    last_seen: int
    blind: bool
    contrary_runs: int
    watches: dict[bool, WatchState]
    repertoire: RepertoireState
    lens: LensState
    nearby_changes: list[str]
ProfileView:
  map:
    fingerprint: FingerprintView
    health: str
    live: bool
    runs: int
    first_seen: int
    last_seen: int
    baseline: BaselineView
    scores: Scores
    modes: list[ModeView]
    evidence: float
    incident: Incident | None
    predecessor: str | None
Prompt:
  array:
    digest: str
    marks: str
    loose: int
    cut: bool
    text: str | None
Ranking:
  array:
    edges: list[float]
    above: list[int]
    runs: int
Record:
  array:
    first: int
    last: int
    times: int
    longest_absence: int
RepertoireState:
  array:
    clustering: ClusteringState
    expected: list[str | None]
Reply:
  tag: Reply
  array:
    id: str
    findings: list[Finding]
    baseline: ExportedBaseline | None
    refusal: str | None
Reset:
  tag: reset
  map:
    agent: AgentId
    time: int
    reason: str
Run:
  array:
    agent: AgentId
    trace_id: bytes
    span_id: bytes
    start: int
    end: int
    path: Path
    configuration: Configuration
    service: str
    conversation_id: str | None
    model_calls: int | None
    input_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    turn_input_tokens: list[int | None]
    turn_output_tokens: list[int | None]
    turn_vendors: list[Vendor | None]
    turn_response_ids: list[str | None]
    answer: Answer | None
    sub_runs: list[tuple[AgentId, Configuration]]
    named: bool
Sample:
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
    answer: Answer | None
Scores:
  map:
    runs: int
    modes: int
    stability: float
    outlier_rate: float
    outlier_grade: str
    predictability: float
    uncertainty: float
    confidence: str
    gate: str
    checks: list[Check]
Setup:
  array:
    facts: dict[str, str]
    tools: list[str] | None
    knobs: list[str]
Shipment:
  tag: Shipment
  array:
    progress: dict[int, int]
    packed: Envelope[_Packed]
    names: dict[str, str]
Sighting:
  array:
    vendor: Vendor
    first_seen: int
    last_seen: int
    first_run: int
    last_run: int
    calls: int
    recent_calls: float
    response_ids: list[str]
Span:
  array:
    trace: bytes
    id: bytes
    parent: bytes
    start: int
    end: int
    template: TemplateIndex
    conversation: str | None
    reference: str | None
    input_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    call: ToolCall | None
    asked: list[tuple[str, ToolCall]] | None
    answered: list[tuple[str, str | None, bool | None]] | None
    answer: Answer | None
    score: float | None
    text: None
Step:
  map:
    id: str
    setup: Setup
    opens_runs: bool
    confirmations: int
    last_run: int
    lacks: list[str]
    rivals: list[Setup]
    visibility: str
    knobs: Attendance | None
SuccessionState:
  map:
    runs: int
    streak: int
    latest: tuple[int, int]
    waiting: dict[str, list[Run]]
Suspect:
  array:
    scope: str
    tick: int
    blunt: float
    blunt_loss: float
    mild: float
    mild_loss: float
Suspects:
  array:
    clocks: dict[str, int]
    held: dict[str, Suspect]
    leader: str | None
    evidence: float
Symptom:
  array:
    subject: str
    usual: float
    habit: tuple[str, str] | None
    signal: int
    rank: int
    evaluator: bool
    hits: int
    chances: int
    calm: float
TenureState:
  map:
    fingerprint: FingerprintView
    behavior: int
    runtimes: list[int]
    predecessor: str | None
    trial: Trial | None
    last_run: int
    usual_gap: float
    returned: bool
Timeline:
  array:
    events: list[Event]
ToolCall:
  array:
    name: str
    failed: bool | None
    arguments: list[str] | None
    result: str | None
ToolDefinition:
  array:
    name: str
    description: str | None
    schema: str | None
    parameters: list[str] | None
    read_only: bool | None
    destructive: bool | None
ToolUse:
  array:
    known: bool
    calls: int
    failures: int
    escalated: int | None
    annotations: ToolDefinition | None
ToolView:
  map:
    name: str
    risk: str
    calls: int
    failures: int
Totals:
  map:
    runs: int
    outliers: int
    model_calls: int
    input_tokens: int
    output_tokens: int
    reasoning_tokens: int
    duration: float
    findings: dict[str, int]
    last_findings: dict[str, Latest]
    evaluations: dict[str, dict[str, int]]
    last_trace: bytes | None
    last_outlier_trace: bytes | None
    longest_pause: int
Traffic:
  array:
    reported: list[list[str]]
Trial:
  map:
    since: int
    changes: list[Change]
    runtimes: list[int] | None
    before: FingerprintView | None
    runs: list[Run]
    looked_at: int
Vendor:
  array:
    requested_model: str | None
    resolved_model: str | None
    fingerprint: str | None
    server: str | None
VendorView:
  map:
    kind: str
    value: str
    first_seen: int
    last_seen: int
    calls: int
    recent_share: float
    response_ids: list[str]
VendorsState:
  map:
    runs: int
    sightings: list[Sighting]
    recent_news: int
Version:
  map:
    id: int
    facts: dict[str, str]
    steps: list[Step]
    layer: dict[str, str]
    edits: dict[str, str]
    base: int | None
    runs_needed: int
    early: bool
    runs: int
    first_run: int
    last_run: int
    established: bool
    name: str | None
    steps_made: int
    attendance: Attendance | None
    picks: Attendance | None
VersionsState:
  map:
    versions: list[Version]
    runs: int
    made: int
    steady: bool
    current: int | None
Volume:
  array:
    runs_a_day: float
    as_of: int
WatchState:
  array:
    baseline: Baseline
    runs: int
    evidence: float
    case: Case | None
    volume: Volume
    traffic: Traffic
    conversations: Conversations
    evaluators: dict[str, Evaluator]
    detector: DetectorState
    recent: bytes
    waiting: bytes
    news: list[News]
Wording:
  map:
    digest: str
    template: str
    first_run: int
    last_run: int
    first_seen: int
    last_seen: int
    runs: int
    opens_runs: bool
    loose: int
    cut: bool
    widens: str | None
    narrower: list[str]
    ends: list[GapEnd]
    last_fillers: list[str]
    text: str | None
_Chain:
  array:
    service: str
    steps: list[Span]
    needs: list[str]
    offers: list[str]
    clues: list[str]
    touched: int
    number: int
    waits_long: bool
_Conversation:
  array:
    runs: list[Run]
    touched: int
    order: int
    turns: int
_Packed:
  array:
    parcels: list[Parcel]
    table: list[tuple[Path, Configuration]]
    shared: list[int]
_Trace:
  array:
    id: bytes
    spans: dict[bytes, Span]
    touched: int
    order: int
    completeness: int
    looked_over: int
    harvested: int
    postponements: int
    was_unfinished: bool
    ever_saved: bool
    unchanged: bool
