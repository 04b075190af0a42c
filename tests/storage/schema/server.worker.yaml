AgentViewUpdate:
  tag: view_update
  array:
    agent: AgentId
    view: AgentView | None
CommandReply:
  tag: command_reply
  array:
    id: str
    findings: list[Finding]
    baseline: ExportedBaseline | None
    error: str | None
    preview: AcceptancePreview | None
CommandRequest:
  tag: command_request
  array:
    id: str
    agent: AgentId
    command: AcceptBaseline | AllowEscalation | SnoozeAlerts | UndoDecision | ResetBaseline | PinBaseline | ImportBaseline | ForgetAgent | None
    is_preview: bool
FindingMessage:
  tag: finding
  array:
    finding: Finding
ShuffleBatch:
  tag: shuffle
  array:
    watermarks: dict[int, int]
    slots: list[TimeSlotBatch]
    table: list[tuple[CallPath, Configuration]]
    table_indexes: list[int]
    names: dict[str, str]
TimeSlotBatch:
  array:
    slot: int
    batch: RunBatch
