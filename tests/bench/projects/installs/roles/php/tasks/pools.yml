- name: Look for the folder of pools
  ansible.builtin.stat: {path: "{{ php_pools_folder }}"}
  register: php_pools_found

- name: Make the folder of pools
  ansible.builtin.file: {path: "{{ php_pools_folder }}", state: directory, mode: "0755"}
  when: not php_pools_found.stat.exists

- name: Write the pools
  ansible.builtin.template: {src: pool.conf.j2, dest: "{{ php_pools_folder }}/{{ item }}.conf", mode: "0644"}
  loop: "{{ php_pools }}"
  notify: Restart PHP

- name: Start PHP
  ansible.builtin.service: {name: "{{ php_service }}", state: started, enabled: true}
