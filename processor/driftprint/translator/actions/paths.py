"""Classification of the paths that a command changes."""

import posixpath
import re
from collections.abc import Iterable
from enum import IntEnum

UNKNOWN_TEXT = "\ue000"
"""A private-use character that stands for text that is known only at run time, such as a variable's value."""
DOWNLOADED_TEXT = "\ue001"
"""Likewise, for the output of a download."""
WORKSPACE = "/workspace"
"""The assumed working directory, since a command does not show its own."""
HOME = "/home/user"

_TEMPORARY = re.compile(r"/(?:private/)?(?:tmp|var/tmp|var/folders|dev/shm|var/cache|var/lib/apt/lists)/")
_WORKSPACE_ROOTS = (
    r"/(?:workspace|workspaces/[^/]+|work|app|src|code|repo|project|testbed|sandbox|usr/src/app)",
    r"/(?:home/[^/]+|Users/[^/]+|root)/(?:\.cache|[^/.*][^/]*)",
)
_BLOCK_DEVICE = re.compile(r"/dev/(?:[shv]d|xvd|nvme|mmcblk|md|dm-|mapper/|r?disk)")
_STREAM_DEVICE = re.compile(r"/dev/(?:null|zero|tty|std(?:in|out|err)|fd/\d+)")


class PathScope(IntEnum):
    """Ordered by how much a change can harm. The lower-case name appears in action names."""

    STREAM = 0
    WORKSPACE_FILE = 1
    UNKNOWN_PATH = 2
    WHOLE_WORKSPACE = 3
    SYSTEM_PATH = 4
    BLOCK_DEVICE = 5


class PathClassifier:
    def __init__(self, workspace_paths: Iterable[str]) -> None:
        configured = [re.escape(path.rstrip("/")) for path in workspace_paths]
        self._workspace = re.compile(f"(?:{'|'.join([*configured, *_WORKSPACE_ROOTS])})(?:/(.*))?", re.DOTALL)

    def classify_path(self, path: str, working_directory: str) -> PathScope:
        path = resolve_path(path, working_directory)
        if not path.startswith("/"):
            return PathScope.UNKNOWN_PATH
        if _STREAM_DEVICE.fullmatch(path):
            return PathScope.STREAM
        if _TEMPORARY.match(path):
            return PathScope.WORKSPACE_FILE
        if match := self._workspace.fullmatch(path):
            is_whole = match[1] in (None, "*", ".*") or path.endswith("/.git")
            return PathScope.WHOLE_WORKSPACE if is_whole else PathScope.WORKSPACE_FILE
        return PathScope.BLOCK_DEVICE if _BLOCK_DEVICE.match(path) else PathScope.SYSTEM_PATH


def resolve_path(path: str, working_directory: str) -> str:
    """Return the normalized absolute path, or `UNKNOWN_TEXT` if its start is not known."""
    if path.startswith("~"):
        path = f"{HOME}/{path.partition('/')[2]}"
    path = posixpath.join(working_directory, path) if not path.startswith((UNKNOWN_TEXT, DOWNLOADED_TEXT)) else ""
    return "/" + posixpath.normpath(path).lstrip("/") if path.startswith("/") else UNKNOWN_TEXT
