- name: Refresh the index
  ansible.builtin.package: {update_cache: true}
  changed_when: false

- name: Install the scheduler
  ansible.builtin.package: {name: "{{ standard_scheduler }}"}

- name: Start the scheduler
  ansible.builtin.systemd: {name: "{{ standard_scheduler }}", state: started, enabled: true}

- name: Install sudo
  ansible.builtin.package: {name: "{{ standard_privilege_package }}"}

- name: List the packages again
  ansible.builtin.package_facts:

- name: Read the accounts
  ansible.builtin.getent: {database: passwd}

- name: Read the first id of a person
  ansible.builtin.shell: awk '/^UID_MIN/ {print $2}' /etc/login.defs
  register: standard_first_id
  changed_when: false

- name: Keep the first id of a person
  ansible.builtin.set_fact: {standard_first_person: "{{ standard_first_id.stdout | int }}"}

- name: List the accounts that can log in
  ansible.builtin.set_fact: {standard_logins: "{{ standard_logins | default([]) + [item.key] }}"}
  loop: "{{ ansible_facts.getent_passwd | dict2items }}"
  when: item.value[5] is search("sh$")

- name: List the mounts
  ansible.builtin.set_fact: {standard_mounts: "{{ ansible_facts.mounts | map(attribute='mount') | list }}"}

- name: Look for UEFI
  ansible.builtin.stat: {path: /sys/firmware/efi}
  register: standard_efi

- name: Keep the way of booting
  ansible.builtin.set_fact: {standard_boot: "{{ standard_efi.stat.exists | ternary('uefi', 'bios') }}"}

- name: Make the folders of settings
  ansible.builtin.file: {path: "{{ item }}", state: directory, mode: "0755"}
  loop: ["{{ standard_folder }}", /etc/systemd/journald.conf.d]

- name: Keep upgrades from the banners
  diversion: {path: "{{ item }}"}
  loop: [/etc/issue, /etc/issue.net]

- name: Write the banner
  ansible.builtin.copy: {content: "{{ standard_banner }}\n", dest: /etc/issue, mode: "0644"}
