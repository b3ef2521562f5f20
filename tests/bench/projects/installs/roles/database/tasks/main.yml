- name: Choose the variables
  ansible.builtin.include_tasks: variables.yml

- name: Install with dnf
  ansible.builtin.include_tasks: dnf.yml
  when: ansible_facts.os_family == "RedHat"

- name: Install with apt
  ansible.builtin.include_tasks: apt.yml
  when: ansible_facts.os_family == "Debian"

- name: Set up the server
  ansible.builtin.include_tasks: server.yml

- name: Make the roles and databases
  ansible.builtin.import_tasks: contents.yml
  become: true
  become_user: postgres

- name: Schedule backups
  ansible.builtin.cron: {name: backup, user: postgres, special_time: daily, job: pg_dumpall -f backup.sql}
  when: database_backups | bool
