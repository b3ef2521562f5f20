- name: Install PostgreSQL
  ansible.builtin.dnf: {name: "{{ database_packages }}"}
