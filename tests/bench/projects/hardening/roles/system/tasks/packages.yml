- name: List the packages
  ansible.builtin.package_facts:

- name: Remove the cache of passwords
  ansible.builtin.package: {name: "{{ system_cache_package }}", state: absent}

- name: Install the tools for drivers
  ansible.builtin.package: {name: "{{ system_driver_package }}"}

- name: Packages of Debian
  when: ansible_facts.os_family == "Debian"
  block:
    - name: Install the check of passwords
      ansible.builtin.apt: {name: "{{ system_quality_package }}"}

    - name: Install PAM's modules
      ansible.builtin.apt: {name: libpam-modules}

    - name: Purge unwanted servers
      ansible.builtin.apt: {name: "{{ system_unwanted_packages }}", state: absent, purge: true}

- name: Packages of Red Hat
  when: ansible_facts.os_family == "RedHat"
  block:
    - name: Install the check of passwords
      ansible.builtin.dnf: {name: "{{ system_quality_package }}"}

    - name: Remove unwanted servers
      ansible.builtin.dnf: {name: "{{ system_unwanted_packages }}", state: absent}

    - name: Find the repositories
      ansible.builtin.find: {paths: /etc/yum.repos.d, patterns: "*.repo"}
      register: system_repositories

    - name: Require signatures
      ansible.builtin.replace: {path: "{{ item.path }}", regexp: ^gpgcheck=0, replace: gpgcheck=1}
      loop: "{{ system_repositories.files | default([]) }}"

- name: Auditing
  when: system_auditing | bool
  block:
    - name: Install the audit daemon
      ansible.builtin.package: {name: "{{ system_audit_package }}"}

    - name: Keep the audit logs
      ansible.builtin.lineinfile: {path: /etc/audit/auditd.conf, line: max_log_file_action = keep_logs}

    - name: Enable the audit daemon
      ansible.builtin.service: {name: auditd, enabled: true}
