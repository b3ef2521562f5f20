- name: Add the vendor's repository
  ansible.builtin.copy:
    content: "deb {{ web_vendor_repository }} {{ ansible_facts.distribution_release }} nginx\n"
    dest: /etc/apt/sources.list.d/nginx.list
    mode: "0644"
  when: web_vendor_repository is string

- name: Refresh the index
  ansible.builtin.apt: {update_cache: true, cache_valid_time: 3600}

- name: Install nginx
  ansible.builtin.apt: {name: "{{ web_packages }}"}
