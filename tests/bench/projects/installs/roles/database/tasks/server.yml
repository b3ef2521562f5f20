- name: Make the folder of data
  ansible.builtin.file: {path: "{{ database_data }}", state: directory, owner: postgres, mode: "0700"}

- name: Look for a cluster
  ansible.builtin.stat: {path: "{{ database_data }}/PG_VERSION"}
  register: database_cluster

- name: Make a cluster
  ansible.builtin.command: "{{ database_programs }}/initdb {{ database_data }}"
  become: true
  become_user: postgres
  when: not database_cluster.stat.exists

- name: Set the options
  ansible.builtin.lineinfile:
    path: "{{ database_settings }}/postgresql.conf"
    regexp: "^#?{{ item.key }} ="
    line: "{{ item.key }} = '{{ item.value }}'"
  loop: "{{ database_options | dict2items }}"
  notify: Restart PostgreSQL

- name: Say who may connect
  ansible.builtin.template: {src: clients.conf.j2, dest: "{{ database_settings }}/pg_hba.conf", owner: postgres, mode: "0640"}
  notify: Restart PostgreSQL

- name: Start PostgreSQL
  ansible.builtin.service: {name: "{{ database_service }}", state: started, enabled: true}
