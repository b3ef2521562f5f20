- name: Install the driver for Python
  ansible.builtin.apt: {name: python3-psycopg2}

- name: Install PostgreSQL
  ansible.builtin.apt: {name: "{{ database_packages }}"}

- name: List the locales
  ansible.builtin.lineinfile: {path: /etc/locale.gen, line: "{{ item }} UTF-8"}
  loop: "{{ database_locales }}"
  register: database_locale_list

- name: Make the locales
  ansible.builtin.command: locale-gen
  when: database_locale_list is changed

- name: Let PostgreSQL see the locales
  ansible.builtin.service: {name: "{{ database_service }}", state: restarted}
  when: database_locale_list is changed
