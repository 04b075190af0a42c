version: 2
baseline files: BaselineFile
findings: Finding
history causes: list[OutlierCause]
journal 1: SpanBatch
journal 2: None
journal 3: AcceptBaseline | AllowEscalation | SnoozeAlerts | UndoDecision | ResetBaseline | PinBaseline | ImportBaseline | ForgetAgent
journal 4: list[Evaluation]
kafka messages: ShuffleBatch | CommandRequest | CommandReply | AgentViewUpdate | FindingMessage
metadata accepted_gap: int
metadata checkpoint: tuple[int, int, int]
metadata hash_key: bytes
metadata published: int
metadata replay: tuple[int, int]
run samples: list[RunSample]
span metadata: SpanMetadata
state assembly.completed_agents: tuple[int, AgentId]
state assembly.completed_runs: tuple[int, bytes]
state assembly.key_names: tuple[str, str]
state assembly.root_services: tuple[str, bool]
state assembly.traces: tuple[bytes, OpenTrace]
state backfill.agents: tuple[AgentId, BackfilledAgent]
state backfill.window: tuple[None, BackfillWindow]
state conversations.open: tuple[tuple[AgentId, str], _OpenConversation]
state link.agents: tuple[tuple[str, AgentId], _AgentSummary]
state link.attributions: tuple[tuple[str, bytes], _Attribution]
state link.chains: tuple[int, _CallChain]
state link.detached_tools: tuple[tuple[bytes, bytes], tuple[int, Span]]
state link.duplicate_sources: tuple[tuple[str, str], bool]
state link.expired_requests: tuple[tuple[str, str], tuple[int, AgentId]]
state link.indexed_services: tuple[str, bool]
state link.responses: tuple[tuple[str, str], _ResponseGroup]
state link.runs_without_tools: tuple[tuple[bytes, bytes], tuple[int, list[Span]]]
state link.session_histories: tuple[tuple[str, str], _RunHistory]
state link.sessions: tuple[tuple[str, bytes], _OpenSession]
state link_buffer.batches: tuple[int, ShuffleBatch]
state link_buffer.watermarks: tuple[None, tuple[int, list[int]]]
state profile.agents: tuple[AgentId, AgentState]
state profile.fleet: tuple[AgentId, _AgentRecord]
state profile.log: tuple[int, ShuffleBatch]
state profile.undo: tuple[AgentId, UndoLog]
state profile_buffer.batches: tuple[int, ShuffleBatch]
state profile_buffer.watermarks: tuple[None, tuple[int, list[int]]]
state reorder.barriers: tuple[AgentId, dict[int, int]]
state reorder.runs: tuple[int, _BufferedRun]
state worker.clock: tuple[None, tuple[int, int]]
views: AgentView
