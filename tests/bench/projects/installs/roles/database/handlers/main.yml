- name: Restart PostgreSQL
  ansible.builtin.service: {name: "{{ database_service }}", state: restarted}
