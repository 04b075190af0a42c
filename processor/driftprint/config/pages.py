from typing import Annotated
from urllib.parse import quote

from msgspec import Meta

from driftprint.config.section import SettingsSection

WebAddress = Annotated[str, Meta(pattern=r"^https?://\S+$")]


class PageSettings(SettingsSection, frozen=True):
    """Where pages are served and what they link to."""

    url: WebAddress | None = None
    """The external URL of the pages, such as `https://driftprint.example.com`. Links in alerts and events use it."""
    trace_url: WebAddress | None = None
    """A URL template for a trace in Tempo or Jaeger, with `{trace_id}` and optionally `{span_id}`."""

    def __post_init__(self) -> None:
        if self.trace_url and "{trace_id}" not in self.trace_url:
            raise ValueError("trace_url must contain {trace_id}, as in http://localhost:16686/trace/{trace_id}")

    @property
    def base_url(self) -> str:
        """`url` without a trailing slash, or an empty string."""
        return (self.url or "").rstrip("/")

    def build_trace_url(self, trace_id: str, span_id: str = "") -> str:
        """Return an empty string if `trace_url` is not set."""
        url = (self.trace_url or "").replace("{trace_id}", quote(trace_id, safe=""))
        return url.replace("{span_id}", quote(span_id, safe=""))
