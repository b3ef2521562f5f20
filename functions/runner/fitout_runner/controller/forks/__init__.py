"""A fork server: a Python that has done a module's imports, and forks once for each call of a module.

This package runs on the host's Python, which may be as old as 3.8, and imports nothing else of the runner's.
The controller's side is `controller.fork_servers`.
"""
