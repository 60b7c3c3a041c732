"""The script that a lane's Python runs: `python boot.py CHANNEL_FD`."""

import importlib
import importlib.util
import os
import sys

PACKAGE = "laneproof_worker"


def _load_package() -> None:
    folder = os.path.dirname(os.path.realpath(__file__))
    # Python put this folder on the path, where its files could shadow an engine's modules.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
    spec = importlib.util.spec_from_file_location(
        PACKAGE, os.path.join(folder, "__init__.py"), submodule_search_locations=[folder]
    )
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)


# Outside the guard: processes that the engine spawns run this file again and need the package too.
_load_package()

if __name__ == "__main__":
    importlib.import_module(f"{PACKAGE}.main").main(int(sys.argv[1]))
