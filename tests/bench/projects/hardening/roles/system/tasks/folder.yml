- name: Look for {{ folder.path }}
  ansible.builtin.stat: {path: "{{ folder.path }}"}
  register: system_folder

- name: Set the mode of {{ folder.path }}
  ansible.builtin.file: {path: "{{ folder.path }}", owner: root, mode: "{{ folder.mode }}"}
  when: system_folder.stat.exists

- name: Set the mount options of {{ folder.path }}
  ansible.builtin.replace:
    path: /etc/fstab
    regexp: '^(\S+\s+{{ folder.path }}\s+\S+\s+)\S+'
    replace: '\g<1>{{ folder.options }}'
  register: system_mount
  when:
    - folder.options is defined
    - folder.path in system_mounts

- name: Note the new options of {{ folder.path }}
  ansible.builtin.set_fact: {system_remounts: "{{ system_remounts | default([]) + [folder.path] }}"}
  when: system_mount is changed
