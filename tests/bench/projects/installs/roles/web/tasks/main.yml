- name: Read the system's variables
  ansible.builtin.include_vars: "{{ ansible_facts.os_family }}.yml"

- name: Choose the user
  ansible.builtin.set_fact: {web_user: "{{ web_os.user }}"}
  when: web_user is undefined

- name: Choose the packages
  ansible.builtin.set_fact: {web_packages: "{{ web_os.packages }}"}
  when: web_packages is undefined

- name: Choose the folder of sites
  ansible.builtin.set_fact: {web_sites_folder: "{{ web_os.sites }}"}
  when: web_sites_folder is undefined

- name: Install with dnf
  ansible.builtin.include_tasks: dnf.yml
  when: ansible_facts.os_family == "RedHat"

- name: Install with apt
  ansible.builtin.include_tasks: apt.yml
  when: ansible_facts.os_family == "Debian"

- name: Set up the sites
  ansible.builtin.include_tasks: sites.yml

- name: Write the main configuration
  ansible.builtin.template: {src: nginx.conf.j2, dest: /etc/nginx/nginx.conf, mode: "0644"}
  notify: Reload nginx

- name: Let SELinux pass connections to the application
  ansible.builtin.command: setsebool -P httpd_can_network_connect on
  when: ansible_facts.selinux.status | default("") == "enabled"

- name: Start nginx
  ansible.builtin.service: {name: nginx, state: started, enabled: true}
