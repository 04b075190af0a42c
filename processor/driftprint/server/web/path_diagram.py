"""Lays out a call path as a diagram with one column per turn."""

from collections import Counter
from itertools import groupby
from typing import NamedTuple

from driftprint.detection.signature.path_format import format_path
from driftprint.model.action import Action
from driftprint.model.run import CallPath, ToolCall

MAX_COLUMNS, MAX_BOXES_PER_COLUMN = 9, 4


class DiagramBox(NamedTuple):
    tool: str
    failed: bool
    action: Action | None
    """The call's riskiest action."""
    call_count: int

    def __str__(self) -> str:
        count = f" ×{self.call_count}" if self.call_count > 1 else ""
        return f"{self.action.name if self.action else self.tool}{count}{' (fails)' if self.failed else ''}"


class DiagramColumn(NamedTuple):
    """One turn, or a run-length-encoded sequence of equal turns."""

    boxes: tuple[DiagramBox, ...]
    repeat_count: int = 1
    omitted: tuple[str, ...] = ()
    """The text of each omitted box or, if `boxes` is empty, of each omitted column."""

    def __str__(self) -> str:
        text = " + ".join([*map(str, self.boxes), *self.omitted])
        return f"({text}) ×{self.repeat_count}" if self.repeat_count > 1 else text


class FlowShare(NamedTuple):
    name: str
    path: CallPath
    """The flow's most frequent path."""
    share: float


def group_by_flow(path_counts: Counter[CallPath]) -> list[FlowShare]:
    """Merge the paths that have the same display name, and sort them by descending share."""
    run_counts: Counter[str] = Counter()
    paths: dict[str, CallPath] = {}
    for path, run_count in path_counts.most_common():
        paths.setdefault(format_path(path), path)
        run_counts[format_path(path)] += run_count
    total_count = run_counts.total()
    return [FlowShare(name, paths[name], run_count / total_count) for name, run_count in run_counts.most_common()]


def get_main_action(call: ToolCall) -> Action | None:
    return call.actions[0] if call.actions and call.actions[0].risk else None


def build_diagram(path: CallPath) -> list[DiagramColumn]:
    call_counts = (
        Counter((call.name, bool(call.failed), get_main_action(call)) for call in turn)
        for turn in path.turns or ()
        if turn
    )
    turns = (tuple(DiagramBox(*call, count) for call, count in counts.items()) for counts in call_counts)
    columns = [
        DiagramColumn(boxes[:MAX_BOXES_PER_COLUMN], len(list(repeats)), tuple(map(str, boxes[MAX_BOXES_PER_COLUMN:])))
        for boxes, repeats in groupby(turns)
    ]
    if len(columns) > MAX_COLUMNS:
        columns[MAX_COLUMNS - 4 : -3] = [DiagramColumn((), omitted=tuple(map(str, columns[MAX_COLUMNS - 4 : -3])))]
    return columns
