"""Loads an agent's profile from trace files or from the service's data directory."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path

from driftprint.analysis.agent_lookup import find_agent
from driftprint.analysis.offline import ProgressCallback, WarningCallback, analyze_files
from driftprint.analysis.profile_document import AgentProfileDocument, build_profile_document
from driftprint.config.root import Settings
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.storage.reader import StoreReader


def load_profile(
    agent: str, files: Sequence[Path], settings: Settings, on_warning: WarningCallback, on_progress: ProgressCallback
) -> AgentProfileDocument:
    if files:
        profiler = Profiler(settings)
        deque(analyze_files(files, settings, profiler, on_warning, on_progress), maxlen=0)
        views = profiler.get_views()
    else:
        views = StoreReader(settings.data_path).get_views()
    views_by_agent = {view.agent: view for view in views}
    return build_profile_document(views_by_agent[find_agent(agent, views_by_agent)], settings)
