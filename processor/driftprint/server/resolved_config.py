"""The listeners and destinations that the settings resolve to on this machine."""

import os
from itertools import combinations
from pathlib import Path

from driftprint.config.root import Settings
from driftprint.exporter.endpoint import Endpoint, reaches_listener, resolve_endpoint
from driftprint.model.errors import InputError
from driftprint.receiver.auth import AccessPolicy
from driftprint.translator.otlp.signal import Signal


class ResolvedConfig:
    """Raises `InputError` for an unauthenticated listener, an unusable TLS file, a port conflict or an export loop."""

    def __init__(self, settings: Settings, receives_otlp: bool = True) -> None:
        """Without `receives_otlp`, as in a worker, there is only the web listener and nothing is forwarded."""
        listeners = settings.listeners if receives_otlp else ["web"]
        self.access_policies = {listener: AccessPolicy(settings, listener) for listener in listeners}
        for policy in self.access_policies.values():
            policy.create_ssl_context()
        for first, second in combinations(self.access_policies.values(), 2):
            if reaches_listener(first.address, second.address) or reaches_listener(second.address, first.address):
                raise InputError(
                    f"{first.listener} and {second.listener} cannot both listen on port {first.address.port}"
                )

        forward, events = settings.forward, settings.events
        forwarded_signals = Signal if receives_otlp and forward.url else ()
        self.forward = {signal: resolve_endpoint(forward, signal) for signal in forwarded_signals}
        self.events: Endpoint | Path | None = self.forward.get(Signal.LOGS)
        if events.is_file:
            self.events = Path(events.url or "")
        elif events.url:
            # The environment may hold the next hop's credentials, which must not be sent to another host.
            is_other_host = forward.url and forward.address.host != events.address.host
            self.events = resolve_endpoint(events, Signal.LOGS, {} if is_other_host else os.environ)

        for key, endpoint in ("forward", self.forward.get(Signal.TRACES)), ("events", self.events):
            for policy in self.access_policies.values():
                if isinstance(endpoint, Endpoint) and reaches_listener(endpoint.address, policy.address):
                    raise InputError(
                        f"{key}={endpoint.url} is this service's own {policy.listener} address, which would create a "
                        f"loop. Set it to the next hop, or change --{policy.listener}."
                    )

    def get_summary(self) -> dict[str, str]:
        """Return log fields for the listeners and destinations. They contain no secret."""
        forward = self.forward.get(Signal.TRACES)
        return {listener: str(policy.address) for listener, policy in self.access_policies.items()} | {
            "forward": forward.url if forward else "none",
            "events": self.events.url if isinstance(self.events, Endpoint) else str(self.events or "none"),
        }
