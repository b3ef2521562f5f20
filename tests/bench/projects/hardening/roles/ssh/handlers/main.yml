- name: Restart the SSH server
  ansible.builtin.service: {name: "{{ ssh_service }}", state: restarted}
