- name: Require a system that the standard covers
  ansible.builtin.assert: {that: ansible_facts.os_family == "Debian"}

- name: Require a recent Ansible
  ansible.builtin.assert: {that: "ansible_version.full is version('2.16', '>=')"}

- name: Read the system's variables
  ansible.builtin.include_vars: "{{ ansible_facts.os_family }}.yml"

- name: Notice a container
  ansible.builtin.set_fact:
    standard_is_container: "{{ ansible_facts.virtualization_type | default('') in ['docker', 'podman', 'lxc'] }}"

- name: List the packages
  ansible.builtin.package_facts:

- name: Prepare
  ansible.builtin.import_tasks: prepare.yml

- name: Apply the controls
  ansible.builtin.import_tasks: sections.yml

- name: List the packages that are left
  ansible.builtin.package_facts:

- name: Run the handlers
  ansible.builtin.meta: flush_handlers

- name: Say that a reboot is due
  ansible.builtin.debug: {msg: Some controls take effect at the next boot.}
  when: standard_wants_reboot

- name: Sum up
  ansible.builtin.debug: {msg: "{{ standard_warning_count }} warnings: {{ standard_warnings | join(', ') }}"}
