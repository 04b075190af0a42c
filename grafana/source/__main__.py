from typing import Annotated

import typer

from grafana.source.files import ROOT, generate_files
from grafana.source.rules import SiteConfig


def write_files(
    pages: Annotated[
        str, typer.Option(metavar="URL", help="The base URL of the pages, if not pages.url.")
    ] = SiteConfig.pages,
    runbook: Annotated[str, typer.Option(metavar="URL", help="The URL of your own runbook.")] = SiteConfig.runbook,
    datasource: Annotated[
        str, typer.Option(metavar="UID", help="The data source of Grafana's alerts.")
    ] = SiteConfig.datasource,
) -> None:
    """Write the dashboards, the alert rules and the runbook page."""
    for path, text in generate_files(SiteConfig(pages.rstrip("/"), runbook, datasource)).items():
        (ROOT / path).write_text(text, encoding="utf-8")
        print(path)


typer.run(write_files)
