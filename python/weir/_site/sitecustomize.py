"""Runs at the start of any Python that inherits weir's environment, however old it is."""

import os
import sys

_OLDEST = (3, 10)
_this = sys.modules[__name__]
_folder = os.path.dirname(os.path.abspath(__file__))

try:
    if sys.version_info >= _OLDEST:
        import _weir_hooks

        _weir_hooks.watch()
finally:
    # Now the sitecustomize that this one hides, if there is one.
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]
    del sys.modules[__name__]
    try:
        import sitecustomize  # noqa: F401
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _this)
