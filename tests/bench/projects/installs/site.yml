- name: A PHP application's server, with its database
  hosts: all
  become: true
  vars:
    web_sites:
      - {name: shop, root: /var/www/shop, port: 80}
    database_roles: [shop]
    database_names: [shop]
  roles: [web, php, database]
  post_tasks:
    - name: Note the end
      ansible.builtin.copy: {content: "done\n", dest: /etc/provisioned, mode: "0644"}
