"""Runs the real command with injected faults. An agent named `BUG:<component>-<fault>` triggers one."""

import os
import sys
import threading

from driftprint.cli.main import main
from driftprint.pipeline.core import AnalysisPipeline
from driftprint.translator.batch import encode_spans
from driftprint.translator.request_translator import RequestTranslator

COMMAND = [sys.executable, "-P", __file__]


def _inject_faults(owner, method_name, component, get_content):
    original_method = getattr(owner, method_name)

    def call_with_faults(self, *arguments):
        content = get_content(*arguments)
        if f"BUG:{component}-raises".encode() in content:
            raise ValueError(content)
        if f"BUG:{component}-hangs".encode() in content:
            threading.Event().wait()
        if f"BUG:{component}-crashes".encode() in content:
            os._exit(70)
        return original_method(self, *arguments)

    setattr(owner, method_name, call_with_faults)


if __name__ == "__main__":
    _inject_faults(RequestTranslator, "translate", "translator", lambda _, body: body)
    _inject_faults(AnalysisPipeline, "process", "pipeline", lambda batch, _: encode_spans(batch))
    main()
