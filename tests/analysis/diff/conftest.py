from tests.support.diff import write_traces

__all__ = ["write_traces"]
