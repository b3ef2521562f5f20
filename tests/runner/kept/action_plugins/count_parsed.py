"""Runs two modules that are packed, and counts how often Ansible parses its `basic` for that."""

from unittest import mock

from ansible.executor import module_common
from ansible.plugins.action import ActionBase


class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        with mock.patch.object(
            module_common, "_compile_module_ast", wraps=module_common._compile_module_ast
        ) as parse:
            for name in ("hostname", "known_hosts"):
                self._execute_module(name, {}, task_vars=task_vars)
        return {"times": [call.args[0] for call in parse.call_args_list].count("ansible.module_utils.basic")}
