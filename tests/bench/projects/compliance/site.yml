- name: Apply a compliance standard
  hosts: all
  become: true
  roles: [standard]
  post_tasks:
    - name: Note the end
      ansible.builtin.copy: {content: "done\n", dest: /etc/provisioned, mode: "0644"}
