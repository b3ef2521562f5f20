- name: Reload systemd
  ansible.builtin.systemd: {daemon_reload: true}

- name: Restart the journal
  ansible.builtin.systemd: {name: systemd-journald, state: restarted}
