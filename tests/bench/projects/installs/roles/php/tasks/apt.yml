- name: Refresh the index
  ansible.builtin.apt: {update_cache: true, cache_valid_time: 3600}

- name: Install PHP
  ansible.builtin.apt: {name: "{{ php_packages }}"}
  notify: Restart PHP
