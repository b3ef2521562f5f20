- name: Make the roles
  example.database.named: {kind: role, name: "{{ item }}"}
  loop: "{{ database_roles }}"

- name: Make the databases
  example.database.named: {kind: database, name: "{{ item }}"}
  loop: "{{ database_names }}"

- name: Add the extensions
  example.database.named: {kind: extension, name: "{{ item }}"}
  loop: "{{ database_extensions }}"

- name: Ask for the server's version
  ansible.builtin.command: psql --tuples-only --command "SHOW server_version"
  register: database_answer
  changed_when: false
  failed_when: database_version | string not in database_answer.stdout
