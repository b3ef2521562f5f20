import os

from ansible.plugins.action import ActionBase

CALLS = []


class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        CALLS.append(1)
        os.environ["MEDDLED"] = "by an action"
        task_vars["shelf"]["books"].append("by an action")
        self._display.warning("An action has meddled.")
        if self._task.args.get("ask"):
            # Without a terminal, the controller answers with an error.
            self._display.prompt_until("Go on?")
        return {"calls": len(CALLS)}
