- name: Make the folders of settings
  ansible.builtin.file: {path: "{{ item }}/conf.d", state: directory, mode: "0755"}
  loop: "{{ php_folders }}"

- name: Make the folder of sessions
  ansible.builtin.file: {path: "{{ php_sessions_folder }}", state: directory, owner: "{{ php_user }}", mode: "0700"}
  when: php_sessions_folder | length > 0

- name: Write the general settings
  ansible.builtin.template: {src: settings.ini.j2, dest: "{{ item }}/conf.d/90-site.ini", mode: "0644"}
  vars: {settings: "{{ php_settings }}"}
  loop: "{{ php_folders }}"
  notify: Restart PHP
