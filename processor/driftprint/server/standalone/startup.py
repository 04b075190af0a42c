"""The entry point of `serve`."""

from msgspec.structs import replace

from driftprint.config.root import Settings
from driftprint.server.startup import prepare_process


def run_service(settings: Settings) -> None:
    """Run `serve` until it is stopped."""
    with prepare_process(settings, receives_otlp=True) as (config, directory):
        from driftprint.server.standalone.main import run_standalone_server

        web_address = config.access_policies["web"].address
        if not settings.pages.url and web_address.host not in ("0.0.0.0", "::"):
            url = f"{'https' if settings.tls.certificate else 'http'}://{web_address}"
            settings = replace(settings, pages=replace(settings.pages, url=url))
        run_standalone_server(settings, config, directory)
