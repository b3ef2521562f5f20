- name: Look for older settings of {{ cache.key }}
  ansible.builtin.find: {paths: "{{ item }}/conf.d", patterns: "*{{ cache.key }}*.old"}
  loop: "{{ php_folders }}"
  register: php_older

- name: Remove older settings of {{ cache.key }}
  ansible.builtin.file: {path: "{{ item.1.path }}", state: absent}
  loop: "{{ php_older.results | subelements('files') }}"

- name: Write the settings of {{ cache.key }}
  ansible.builtin.template: {src: settings.ini.j2, dest: "{{ item }}/conf.d/90-{{ cache.key }}.ini", mode: "0644"}
  vars: {settings: "{{ cache.value }}"}
  loop: "{{ php_folders }}"
  when: cache.value | length > 0
  notify: Restart PHP

- name: Remove the settings of {{ cache.key }}
  ansible.builtin.file: {path: "{{ item }}/conf.d/90-{{ cache.key }}.ini", state: absent}
  loop: "{{ php_folders }}"
  when: cache.value | length == 0
  notify: Restart PHP
