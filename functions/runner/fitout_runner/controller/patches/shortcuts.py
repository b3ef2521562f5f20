"""Installs what only saves the controller time. Earlier series of ansible-core cannot import all of it."""

from fitout_runner.controller.patches import (
    isolation,
    keywords,
    late_fork,
    repeated_work,
    replay,
    templates,
    variables,
)
from fitout_runner.controller.patches.handover import Stage


def install() -> list[Stage]:
    """Returns the last stages of each task's handover."""
    if not isolation.is_possible():
        return []
    isolation.install()
    variables.install()
    templates.install()
    keywords.install()
    repeated_work.install()
    return [late_fork.LateFork(replay.keep_sent_result).stage]
