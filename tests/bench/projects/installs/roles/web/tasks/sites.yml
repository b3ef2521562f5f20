- name: Remove the packaged site
  ansible.builtin.file: {path: "{{ web_sites_folder }}/default", state: absent}
  notify: Restart nginx

- name: Make the sites' roots
  ansible.builtin.file: {path: "{{ item.root }}", state: directory, owner: "{{ web_user }}", mode: "0755"}
  loop: "{{ web_sites }}"

- name: Write the sites
  ansible.builtin.template: {src: site.conf.j2, dest: "{{ web_sites_folder }}/{{ item.name }}.conf", mode: "0644"}
  loop: "{{ web_sites }}"
  notify: Reload nginx

- name: Remove retired sites
  ansible.builtin.file: {path: "{{ web_sites_folder }}/{{ item }}.conf", state: absent}
  loop: "{{ web_retired_sites }}"
  notify: Reload nginx

- name: Write the passwords
  ansible.builtin.lineinfile: {path: /etc/nginx/passwords, line: "{{ item.key }}:{{ item.value }}", create: true, mode: "0640"}
  loop: "{{ web_basic_auth | dict2items }}"
