- name: Restart PHP
  ansible.builtin.service: {name: "{{ php_service }}", state: restarted}
