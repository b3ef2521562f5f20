- name: Install PHP
  ansible.builtin.dnf: {name: "{{ php_packages }}"}
  notify: Restart PHP
