"""`python -m sglang.launch_server` with Lockstep registered, for releases that load no plugins."""

import runpy

from . import register

register()  # SGLang spawns its workers, and each of them imports this module again.

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
