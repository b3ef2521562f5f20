"""The code that changes Ansible from inside its own process.

`declared` is the list of every such change, `targets` is how an entry is verified and applied, and `check`
verifies the whole list. The other modules hold the code that the patches put in place.
"""
