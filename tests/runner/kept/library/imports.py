#!/usr/bin/python
"""Gives the version of the library `late`, and the process that this one was forked from."""

import os

from ansible.module_utils.basic import AnsibleModule

try:
    from late import VERSION
except ImportError:
    VERSION = None
AnsibleModule({}).exit_json(version=VERSION, parent=os.getppid())
