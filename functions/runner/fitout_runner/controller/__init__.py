"""The code that runs inside Ansible's own process, which Ansible calls the controller.

`start` is its entry point. `patches` holds all that changes Ansible, and `plugins` holds fitout's
Ansible plugins. The modules beside them are plain code. The rest of the runner uses only `request` and
`patches.check`, which import nothing of Ansible's.
"""
