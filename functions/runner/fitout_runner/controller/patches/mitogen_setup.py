"""`cli` starts the acceleration by this name."""

from fitout_runner.controller.fork_servers import install

__all__ = ["install"]
