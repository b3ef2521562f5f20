- name: List what the version has of {{ choice.key }}
  ansible.builtin.set_fact: {ssh_known: "{{ choice.value | selectattr('since', 'version', ssh_version, '<=') | list }}"}

- name: Refuse a version with no good {{ choice.key }}
  ansible.builtin.fail: {msg: "OpenSSH {{ ssh_version }} is too old"}
  when: ssh_known | length == 0

- name: Take the newest {{ choice.key }}
  ansible.builtin.set_fact: {"ssh_{{ choice.key }}": "{{ (ssh_known | last).names }}"}

- name: Add the caller's {{ choice.key }}
  ansible.builtin.set_fact: {"ssh_{{ choice.key }}": "{{ (ssh_known | last).names + ssh_more[choice.key] }}"}
  when: choice.key in ssh_more | default({})
