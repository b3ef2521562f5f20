- name: Read the system's variables
  ansible.builtin.include_vars: "{{ ansible_facts.os_family }}.yml"

- name: Install OpenSSH
  ansible.builtin.package: {name: "{{ item }}"}
  loop: "{{ ssh_packages }}"

- name: Do without the socket
  ansible.builtin.systemd: {name: ssh.socket, state: stopped, enabled: false}
  when: ansible_facts.os_family == "Debian"

- name: Start the server
  ansible.builtin.service: {name: "{{ ssh_service }}", state: started, enabled: true}

- name: Ask for the version
  ansible.builtin.command: ssh -V
  register: ssh_banner
  changed_when: false

- name: Read the version
  ansible.builtin.set_fact: {ssh_version: "{{ ssh_banner.stderr | regex_search('[0-9]+[.][0-9]+') }}"}

- name: Make each choice that the version allows
  ansible.builtin.include_tasks: choice.yml
  loop: "{{ ssh_choices | dict2items }}"
  loop_control: {loop_var: choice, label: "{{ choice.key }}"}

- name: Make an RSA key
  example.system.host_key: {path: /etc/ssh/site_rsa_key, bits: 4096}
  notify: Restart the SSH server

- name: Protect the host's keys
  ansible.builtin.file: {path: "{{ item }}", owner: root, group: root, mode: "0600"}
  loop: "{{ ssh_host_keys }}"

- name: List the revoked keys
  ansible.builtin.template: {src: keys.j2, dest: /etc/ssh/revoked, mode: "0600"}
  vars: {listed: "{{ ssh_revoked_keys }}"}

- name: Certificates
  when: ssh_authorities | length > 0
  block:
    - name: List the authorities
      ansible.builtin.template: {src: keys.j2, dest: /etc/ssh/authorities, mode: "0644"}
      vars: {listed: "{{ ssh_authorities }}"}

    - name: Make the folder of principals
      ansible.builtin.file: {path: /etc/ssh/principals, state: directory, mode: "0755"}

    - name: List the principals
      ansible.builtin.template: {src: keys.j2, dest: "/etc/ssh/principals/{{ item.key }}", mode: "0644"}
      vars: {listed: "{{ item.value }}"}
      loop: "{{ ssh_principals | dict2items }}"

- name: Configure the server
  ansible.builtin.template: {src: server.j2, dest: /etc/ssh/sshd_config, mode: "0600", validate: sshd -t -f %s}
  notify: Restart the SSH server

- name: Configure the client
  ansible.builtin.template: {src: client.j2, dest: /etc/ssh/ssh_config, mode: "0644"}

- name: Show no news at login
  ansible.builtin.replace: {path: /etc/pam.d/sshd, regexp: '^(session.*pam_motd)', replace: '# \1'}

- name: Count the small moduli
  ansible.builtin.shell: awk '!/^#/ && $5 < {{ ssh_least_modulus }}' /etc/ssh/moduli | wc -l
  register: ssh_small
  changed_when: false

- name: Remove the small moduli
  ansible.builtin.shell:
    cmd: awk '$5 >= {{ ssh_least_modulus }}' moduli >moduli.new && mv moduli.new moduli
    chdir: /etc/ssh
  when: ssh_small.stdout | int > 0
  notify: Restart the SSH server

- name: Leave Red Hat's policy for ciphers
  ansible.builtin.lineinfile: {path: /etc/sysconfig/sshd, line: CRYPTO_POLICY=}
  when: "'crypto-policies' in ansible_facts.packages | default({})"

- name: Tell SELinux of the ports
  ansible.builtin.command: semanage port -a -t ssh_port_t -p tcp {{ item }}
  loop: "{{ ssh_ports }}"
  when: item != 22 and ansible_facts.selinux.status | default("") == "enabled"
