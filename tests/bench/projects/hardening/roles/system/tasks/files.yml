- name: Find programs that others can write
  ansible.builtin.command: find {{ item }} -type f -perm /022
  loop: "{{ system_program_folders }}"
  register: system_writable
  changed_when: false

- name: Protect those programs
  ansible.builtin.file: {path: "{{ item.1 }}", mode: go-w}
  loop: "{{ system_writable.results | subelements('stdout_lines') }}"

- name: Protect the hashes
  ansible.builtin.file: {path: "{{ item }}", owner: root, group: "{{ system_secrets_group }}", mode: "{{ system_secrets_mode }}"}
  loop: [/etc/shadow, /etc/gshadow]

- name: Protect the lists of accounts
  ansible.builtin.file: {path: "{{ item }}", owner: root, group: root, mode: "0644"}
  loop: [/etc/passwd, /etc/group]

- name: Look for schedules
  ansible.builtin.stat: {path: "/etc/{{ item }}"}
  loop: "{{ system_schedules }}"
  register: system_found_schedules

- name: Protect the schedules
  ansible.builtin.file: {path: "{{ item.stat.path }}", mode: go-rwx}
  loop: "{{ system_found_schedules.results }}"
  loop_control: {label: "{{ item.item }}"}
  when: item.stat.exists

- name: Look for programs that need no privilege
  ansible.builtin.stat: {path: "/usr/bin/{{ item }}"}
  loop: "{{ system_unprivileged_programs }}"
  register: system_found_programs

- name: Take their privilege
  ansible.builtin.file: {path: "{{ item.stat.path }}", mode: ug-s}
  loop: "{{ system_found_programs.results }}"
  loop_control: {label: "{{ item.item }}"}
  when: item.stat.isreg | default(false)

- name: List the mounts
  ansible.builtin.set_fact: {system_mounts: "{{ ansible_facts.mounts | map(attribute='mount') | list }}"}

- name: Protect each folder
  ansible.builtin.include_tasks: folder.yml
  loop: "{{ system_folders }}"
  loop_control: {loop_var: folder}
