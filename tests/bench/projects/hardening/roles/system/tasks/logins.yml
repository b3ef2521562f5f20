- name: Make the folder of limits
  ansible.builtin.file: {path: /etc/security/limits.d, state: directory, mode: "0755"}

- name: Set the limits
  example.system.limit: {who: "{{ item.who }}", kind: "{{ item.kind }}", item: "{{ item.item }}", value: "{{ item.value }}"}
  loop: "{{ system_limits }}"

- name: Write the rules for new accounts
  ansible.builtin.template: {src: settings.j2, dest: /etc/login.defs, mode: "0644"}
  vars:
    between: " "
    settings:
      UMASK: "{{ system_umask }}"
      PASS_MAX_DAYS: "{{ system_password_days }}"
      UID_MIN: "{{ system_first_person }}"
      ENCRYPT_METHOD: "{{ system_hash_method }}"
      USERGROUPS_ENAB: "yes"

- name: Write the rules for passwords
  ansible.builtin.template: {src: settings.j2, dest: /etc/security/pwquality.conf, mode: "0644"}
  vars:
    settings: {minlen: "{{ system_password_length }}", minclass: 3}

- name: Write the rules for failed logins
  ansible.builtin.template: {src: settings.j2, dest: /etc/security/faillock.conf, mode: "0644"}
  vars:
    settings: {deny: 5, unlock_time: 600}

- name: End idle shells
  ansible.builtin.template: {src: settings.j2, dest: /etc/profile.d/idle.sh, mode: "0644"}
  vars:
    settings: {TMOUT: "{{ system_idle_seconds }}"}
  when: system_idle_seconds > 0

- name: Leave idle shells
  ansible.builtin.file: {path: /etc/profile.d/idle.sh, state: absent}
  when: system_idle_seconds == 0

- name: List root's terminals
  ansible.builtin.template: {src: lines.j2, dest: /etc/securetty, mode: "0400"}
  vars: {lines: "{{ system_terminals }}"}

- name: Write the warning
  ansible.builtin.template: {src: lines.j2, dest: "{{ item }}", mode: "0644"}
  vars: {lines: ["{{ ansible_facts.hostname }} is for authorised use only."]}
  loop: [/etc/issue, /etc/issue.net]

- name: Ignore Ctrl-Alt-Del
  ansible.builtin.file: {src: /dev/null, dest: /etc/systemd/system/ctrl-alt-del.target, state: link, follow: false}
  notify: Reload systemd

- name: Mask the debug shell
  ansible.builtin.systemd: {name: debug-shell.service, masked: true}
  when: ansible_facts.service_mgr == "systemd"

- name: Choose Red Hat's profile
  ansible.builtin.command: authselect select minimal with-faillock --force
  when: ansible_facts.os_family == "RedHat"

- name: Hash Red Hat's passwords
  ansible.builtin.lineinfile: {path: /etc/libuser.conf, regexp: ^crypt_style, line: crypt_style = sha512}
  when: ansible_facts.os_family == "RedHat"
