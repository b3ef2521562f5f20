- name: Read the system's variables
  ansible.builtin.include_vars: "{{ item }}"
  with_first_found:
    - "{{ ansible_facts.distribution }}-{{ ansible_facts.distribution_major_version }}.yml"
    - "{{ ansible_facts.os_family }}.yml"

- name: Choose the version
  ansible.builtin.set_fact: {php_version: "{{ php_os.version }}"}
  when: php_version is undefined

- name: Choose the packages
  ansible.builtin.set_fact: {php_packages: "{{ php_parts | map('regex_replace', '^', php_os.prefix) | list }}"}
  when: php_packages is undefined

- name: Add the debugger
  ansible.builtin.set_fact: {php_packages: "{{ php_packages + [php_os.prefix ~ 'xdebug'] }}"}
  when: php_debugger | bool

- name: Choose the service
  ansible.builtin.set_fact: {php_service: "{{ php_os.service }}"}
  when: php_service is undefined

- name: Choose the folders of settings
  ansible.builtin.set_fact: {php_folders: "{{ php_os.servers | map('regex_replace', '^', php_os.root ~ '/') | list }}"}
  when: php_folders is undefined

- name: Choose the folder of pools
  ansible.builtin.set_fact: {php_pools_folder: "{{ php_os.pools }}"}
  when: php_pools_folder is undefined

- name: Choose the user
  ansible.builtin.set_fact: {php_user: "{{ web_user | default('nobody') }}"}
  when: php_user is undefined

- name: Choose the number of children
  ansible.builtin.set_fact: {php_children: "{{ ansible_facts.memtotal_mb // 64 }}"}
  when: php_children == "auto"

- name: Install with dnf
  ansible.builtin.include_tasks: dnf.yml
  when: ansible_facts.os_family == "RedHat"

- name: Install with apt
  ansible.builtin.include_tasks: apt.yml
  when: ansible_facts.os_family == "Debian"

- name: Build extensions
  ansible.builtin.command:
    cmd: pecl install {{ item }}
    creates: /usr/share/php/.registry/.channel.pecl.php.net/{{ item }}.reg
  loop: "{{ php_pecl_extensions }}"

- name: Write the settings
  ansible.builtin.include_tasks: settings.yml

- name: Set up each cache
  ansible.builtin.include_tasks: cache.yml
  loop: "{{ php_caches | dict2items }}"
  loop_control: {loop_var: cache}

- name: Set up the pools
  ansible.builtin.include_tasks: pools.yml
