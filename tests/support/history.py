from driftprint.storage.history.frame_builder import FrameBuilder


def build_history_frame(verdicts):
    cells = FrameBuilder()
    cells.add(verdicts)
    return cells.build_frame()
