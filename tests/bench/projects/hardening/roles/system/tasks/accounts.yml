- name: Read the accounts
  ansible.builtin.getent: {database: passwd}

- name: Read the hashes
  ansible.builtin.getent: {database: shadow}
  no_log: true

- name: Begin the lists of accounts
  ansible.builtin.set_fact: {system_services: [], system_people: [], system_other_roots: []}

- name: List the services' accounts
  ansible.builtin.set_fact: {system_services: "{{ system_services + [item.key] }}"}
  loop: "{{ ansible_facts.getent_passwd | dict2items }}"
  when:
    - item.value[1] | int < system_first_person | int
    - item.key not in system_kept_accounts

- name: List people's accounts
  ansible.builtin.set_fact: {system_people: "{{ system_people + [item.key] }}"}
  loop: "{{ ansible_facts.getent_passwd | dict2items }}"
  when:
    - item.value[1] | int >= system_first_person | int
    - item.key != "nobody"

- name: List other accounts with root's id
  ansible.builtin.set_fact: {system_other_roots: "{{ system_other_roots + [item.key] }}"}
  loop: "{{ ansible_facts.getent_passwd | dict2items }}"
  when: item.value[1] == "0" and item.key != "root"

- name: Refuse other accounts with root's id
  ansible.builtin.assert: {that: system_other_roots | length == 0, quiet: true}

- name: Take the services' shells
  ansible.builtin.user: {name: "{{ item }}", shell: "{{ system_no_login }}", create_home: false}
  loop: "{{ system_services }}"

- name: Lock the services' passwords
  ansible.builtin.user: {name: "{{ item }}", password_lock: true, create_home: false}
  loop: "{{ system_services }}"

- name: Expire passwords
  ansible.builtin.user: {name: "{{ item }}", password_expire_max: "{{ system_password_days }}"}
  loop: "{{ ansible_facts.getent_passwd | list }}"
  when: system_expire_passwords | bool

- name: Close people's homes
  ansible.builtin.file: {path: "{{ ansible_facts.getent_passwd[item][4] }}", mode: "0700"}
  loop: "{{ system_people }}"

- name: List the homes
  ansible.builtin.shell: "cut -d: -f6 /etc/passwd | sort -u"
  register: system_homes
  changed_when: false

- name: Remove files that trust other hosts
  ansible.builtin.file: {path: "{{ item.0 }}/{{ item.1 }}", state: absent}
  loop: "{{ system_homes.stdout_lines | product(system_trust_files) | list }}"

- name: Remove the list of trusted hosts
  ansible.builtin.file: {path: /etc/hosts.equiv, state: absent}
