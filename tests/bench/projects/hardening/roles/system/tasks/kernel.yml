- name: Leave out the drivers that are in use
  ansible.builtin.set_fact:
    system_blocked: "{{ system_unwanted_drivers | reject('in', ansible_facts.mounts | map(attribute='fstype')) | list }}"

- name: Block unwanted drivers
  ansible.builtin.template: {src: lines.j2, dest: /etc/modprobe.d/blocked.conf, mode: "0644"}
  vars: {lines: "{{ system_blocked | map('regex_replace', '^', 'blacklist ') | list }}"}

- name: Tuning
  when: system_tuning | bool
  block:
    - name: Make the file of kernel settings
      ansible.builtin.copy: {content: "", dest: /etc/sysctl.d/80-hardening.conf, force: false, mode: "0600"}

    - name: Set the kernel's settings for the next boot
      ansible.builtin.lineinfile: {path: /etc/sysctl.d/80-hardening.conf, line: "{{ item.key }} = {{ item.value }}"}
      loop: "{{ system_kernel_settings | dict2items }}"

    - name: Keep no core dumps
      ansible.builtin.lineinfile: {path: /etc/systemd/coredump.conf, regexp: Storage=, line: Storage=none}
      notify: Reload systemd

- name: Enforce SELinux from the next boot
  ansible.builtin.lineinfile: {path: /etc/selinux/config, regexp: ^SELINUX=, line: SELINUX=enforcing}
  when: ansible_facts.selinux.status | default("") == "enabled"
