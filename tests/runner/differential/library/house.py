#!/usr/bin/python
"""A project's own module, which relies on Python to finish its work as it exits."""

import atexit
import os
import sys

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.house_words import WORD

module = AnsibleModule({"file": {}})
module.warn("This comes back with the result.")
unclosed = open(module.params["file"], "w")  # noqa: PTH123, SIM115
unclosed.write(WORD)
atexit.register(unclosed.write, " at exit")
module.exit_json(user=os.getuid(), input=sys.stdin.read(), path=sys.path[1:], arguments=len(sys.argv))
