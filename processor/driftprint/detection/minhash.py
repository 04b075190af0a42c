"""Imports datasketch without `scipy.integrate`, which takes over a second and 50 MiB to load.

datasketch needs that module only to choose LSH parameters for a caller that passes none.
"""

import sys
from importlib import import_module
from typing import Any

__all__ = ["MinHash", "MinHashLSH", "ordered_storage"]

_DEFERRED_MODULE = "scipy.integrate"


class _DeferredIntegrators:
    @staticmethod
    def quad(*arguments: Any) -> Any:
        return import_module(_DEFERRED_MODULE).quad(*arguments)


_placeholder: Any = _DeferredIntegrators()
sys.modules.setdefault(_DEFERRED_MODULE, _placeholder)
try:
    from datasketch import MinHash, MinHashLSH
    from datasketch.storage import ordered_storage
finally:
    if sys.modules[_DEFERRED_MODULE] is _placeholder:
        del sys.modules[_DEFERRED_MODULE]
