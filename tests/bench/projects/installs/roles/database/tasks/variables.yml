- name: Read the variables of Debian
  ansible.builtin.include_vars: Debian.yml
  when: ansible_facts.os_family == "Debian"

- name: Read the variables of Red Hat
  ansible.builtin.include_vars: RedHat.yml
  when: ansible_facts.os_family == "RedHat"

- name: Choose the version
  ansible.builtin.set_fact: {database_version: "{{ database_os.version }}"}
  when: database_version is undefined

- name: Choose the packages
  ansible.builtin.set_fact: {database_packages: "{{ database_os.packages }}"}
  when: database_packages is undefined

- name: Choose the service
  ansible.builtin.set_fact: {database_service: "{{ database_os.service }}"}
  when: database_service is undefined

- name: Choose the folder of data
  ansible.builtin.set_fact: {database_data: "{{ database_os.data }}"}
  when: database_data is undefined

- name: Choose the folder of settings
  ansible.builtin.set_fact: {database_settings: "{{ database_os.settings }}"}
  when: database_settings is undefined

- name: Choose the folder of programs
  ansible.builtin.set_fact: {database_programs: "{{ database_os.programs }}"}
  when: database_programs is undefined

- name: Follow the primary
  ansible.builtin.set_fact:
    database_options: "{{ database_options | combine({'primary_conninfo': 'host=' ~ database_primary}) }}"
  when: database_primary | length > 0
