- name: Read the system's variables
  ansible.builtin.include_vars: {file: "{{ item }}", name: system_os}
  with_first_found:
    - "{{ ansible_facts.distribution }}.yml"
    - "{{ ansible_facts.os_family }}.yml"

- name: Take those that the caller has not set
  ansible.builtin.set_fact: {"system_{{ item.key }}": "{{ item.value }}"}
  loop: "{{ system_os | dict2items }}"
  when: query("varnames", "^system_" ~ item.key ~ "$") | length == 0

- ansible.builtin.import_tasks: packages.yml
- ansible.builtin.import_tasks: logins.yml
- ansible.builtin.import_tasks: files.yml
- ansible.builtin.import_tasks: accounts.yml
- ansible.builtin.import_tasks: kernel.yml
