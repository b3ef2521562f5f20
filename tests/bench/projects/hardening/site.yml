- name: Harden the system and its SSH server
  hosts: all
  become: true
  pre_tasks:
    - name: Refresh the index
      ansible.builtin.apt: {update_cache: true, cache_valid_time: 3600}
      when: ansible_facts.os_family == "Debian"
  roles: [system, ssh]
  post_tasks:
    - name: Note the end
      ansible.builtin.copy: {content: "done\n", dest: /etc/provisioned, mode: "0644"}
