"""The root of the settings, and per-agent overrides."""

import hmac
import os
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from driftprint.config.access import AccessSettings, TlsSettings
from driftprint.config.actions import ActionSettings
from driftprint.config.controller import ControllerSettings
from driftprint.config.drift import DriftSettings
from driftprint.config.evaluators import EvaluatorSettings
from driftprint.config.fingerprint import GENERATED_KEY_PREFIX, PUBLIC_KEY, FingerprintSettings
from driftprint.config.history import HistorySettings
from driftprint.config.kafka import KafkaSettings
from driftprint.config.limits import Limits
from driftprint.config.modes import ModeSettings
from driftprint.config.pages import PageSettings
from driftprint.config.risk import RiskSettings
from driftprint.config.section import SettingsSection
from driftprint.config.service import Address, EventSettings, FilePath, ForwardSettings, LogSettings, StorageSettings
from driftprint.config.telemetry import TelemetrySettings
from driftprint.model.run import AgentId

LISTENERS = ("grpc", "http", "web")


class AgentSettings(SettingsSection, frozen=True):
    """The sections that can differ per agent."""

    drift: DriftSettings = DriftSettings()
    evaluators: EvaluatorSettings = EvaluatorSettings()
    fingerprint: FingerprintSettings = FingerprintSettings()
    modes: ModeSettings = ModeSettings()
    risk: RiskSettings = RiskSettings()


class Settings(AgentSettings, frozen=True):
    data_dir: FilePath | None = None
    """The default is `driftprint` in the user's data directory."""
    grpc: str = "127.0.0.1:4317"
    """Where OTLP/gRPC is received."""
    http: str = "127.0.0.1:4318"
    """Where OTLP/HTTP is received."""
    web: str = "127.0.0.1:9464"
    """Where metrics, health checks, pages and the API are served."""
    forward: ForwardSettings = ForwardSettings()
    events: EventSettings = EventSettings()
    access: AccessSettings = AccessSettings()
    tls: TlsSettings = TlsSettings()
    storage: StorageSettings = StorageSettings()
    log: LogSettings = LogSettings()
    telemetry: TelemetrySettings = TelemetrySettings()
    actions: ActionSettings = ActionSettings()
    limits: Limits = Limits()
    history: HistorySettings = HistorySettings()
    pages: PageSettings = PageSettings()
    kafka: KafkaSettings = KafkaSettings()
    controller: ControllerSettings = ControllerSettings()
    agents: dict[str, dict[str, dict[str, Any]]] = msgspec.field(default_factory=dict)
    """Overrides by glob pattern on `name` or `namespace/name`. Later ones win, key by key."""

    @property
    def data_path(self) -> Path:
        if self.data_dir:
            return Path(self.data_dir).expanduser()
        return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share", "driftprint")

    @property
    def listeners(self) -> dict[str, Address]:
        return {name: Address.parse(getattr(self, name)) for name in LISTENERS}

    def with_default_key(self, secret: bytes) -> Settings:
        """Return these settings with a `fingerprint.key` that is derived from `secret`, unless they have one."""
        if self.fingerprint.has_key:
            return self
        key = GENERATED_KEY_PREFIX + hmac.digest(secret, b"fingerprint key", "sha256").hex()
        return msgspec.structs.replace(self, fingerprint=msgspec.structs.replace(self.fingerprint, key=key))

    def get_agent_settings(self, agent: AgentId) -> AgentSettings:
        names = agent.name, f"{agent.namespace}/{agent.name}"
        overrides = [o for pattern, o in self.agents.items() if any(fnmatchcase(name, pattern) for name in names)]
        return self.apply_overrides(*overrides) if overrides else self

    def apply_overrides(self, *overrides: dict[str, dict[str, Any]]) -> AgentSettings:
        sections = {name: msgspec.to_builtins(getattr(self, name)) for name in AgentSettings.__struct_fields__}
        for override in overrides:
            for name, keys in override.items():
                sections[name] |= keys
        if sections["fingerprint"]["key"] in ("", PUBLIC_KEY):
            sections["fingerprint"]["key"] = self.fingerprint.key
        return msgspec.convert(sections, AgentSettings, strict=False)
