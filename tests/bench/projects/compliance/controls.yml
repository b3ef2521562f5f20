# The kinds of control, from which tests/bench/compliance.py writes the role's sections. Each kind is repeated
# `applied` times with its switch on and `waived` times with it off. @ID@ is a control's number, and @SUBJECT@ is
# the next of `subjects`. Each of `defaults` becomes a variable named standard_@ID@_NAME.
- title: "@SUBJECT@ is not in use"
  applied: 20
  waived: 17
  subjects: [
    apache2, autofs, avahi-daemon, bind9, cups, dnsmasq, dovecot-imapd, ftp, isc-dhcp-server, ldap-utils,
    nis, rsh-client, samba, slapd, snmpd, squid, talk, telnet, vsftpd, xinetd,
  ]
  defaults: {needed: false}
  tasks:
    - name: Remove the package
      when: not standard_@ID@_needed
      ansible.builtin.package: {name: "@SUBJECT@", state: absent, purge: "{{ standard_purge }}"}
    - name: Mask the service
      when: [standard_@ID@_needed, "'@SUBJECT@' in ansible_facts.packages"]
      ansible.builtin.systemd: {name: "@SUBJECT@", masked: true}
      notify: Reload systemd

- title: A setting of @SUBJECT@ has its value
  applied: 20
  waived: 50
  subjects: [logins, passwords, sessions, logging]
  defaults: {value: 5}
  tasks:
    - name: Set it
      ansible.builtin.lineinfile:
        path: "{{ standard_folder }}/@SUBJECT@.conf"
        regexp: "^#?setting_@ID@ "
        line: "setting_@ID@ {{ standard_@ID@_value }}"
        create: true
        mode: u=rw,go=

- title: A folder is closed to others
  applied: 18
  waived: 15
  tasks:
    - name: Set its mode
      ansible.builtin.file: {path: "{{ standard_folder }}/@ID@.d", state: directory, owner: root, group: root, mode: go-rwx}

- title: Only root can write @SUBJECT@
  applied: 11
  waived: 15
  subjects: [
    /etc/passwd, /etc/group, /etc/shadow, /etc/gshadow, /etc/shells, /etc/issue, /etc/issue.net, /etc/crontab,
    /etc/cron.d, /etc/cron.daily, /etc/ssh/sshd_config,
  ]
  tasks:
    - name: Set its mode
      ansible.builtin.file: {path: "@SUBJECT@", owner: root, mode: go-w}

- title: "@SUBJECT@ is protected, if it exists"
  applied: 4
  waived: 4
  subjects: [/etc/passwd-, /etc/group-, /etc/security/opasswd, /etc/motd]
  tasks:
    - name: Look for it
      ansible.builtin.stat: {path: "@SUBJECT@"}
      register: standard_@ID@_file
    - name: Set its mode
      when: standard_@ID@_file.stat.exists
      ansible.builtin.file: {path: "@SUBJECT@", mode: "u-x,go-wx"}

- title: No entry of @SUBJECT@ is repeated
  applied: 15
  waived: 45
  subjects: [/etc/passwd, /etc/group, /etc/shadow, /etc/gshadow, /etc/subuid]
  tasks:
    - name: Look
      ansible.builtin.shell: "cut -d: -f1 @SUBJECT@ | sort | uniq -d"
      args: {executable: /bin/bash}
      register: standard_@ID@_found
      changed_when: false
      failed_when: standard_@ID@_found.rc not in [0, 1]
      check_mode: false
    - name: Warn
      when: standard_@ID@_found.stdout | length > 0
      ansible.builtin.debug: {msg: "Repeated in @SUBJECT@: {{ standard_@ID@_found.stdout_lines | join(', ') }}"}
    - name: Count the warning
      when: standard_@ID@_found.stdout | length > 0
      vars: {standard_control: "control @ID@"}
      ansible.builtin.import_tasks: warning.yml

- title: The journal's @SUBJECT@ is limited
  applied: 8
  waived: 30
  subjects: [SystemMaxUse, SystemKeepFree, SystemMaxFileSize, RuntimeMaxUse]
  defaults: {size: 64M}
  tasks:
    - name: Write the limit
      vars: {setting: "@SUBJECT@={{ standard_@ID@_size }}"}
      ansible.builtin.template: {src: journal.conf.j2, dest: "/etc/systemd/journald.conf.d/@ID@.conf", mode: go-wx}
      notify: Restart the journal

- title: No rule in @SUBJECT@ takes an empty password
  applied: 5
  waived: 22
  subjects: [common-auth, common-password, login, su, sshd]
  tasks:
    - name: Look
      ansible.builtin.command: grep -c pam_ /etc/pam.d/@SUBJECT@
      register: standard_@ID@_rules
      changed_when: false
      failed_when: false
    - name: Mend it
      when: standard_@ID@_rules.stdout | int > 0
      ansible.builtin.replace: {path: /etc/pam.d/@SUBJECT@, regexp: " nullok", replace: ""}

- title: No stray copy is left in @SUBJECT@
  applied: 4
  waived: 0
  subjects: [/etc/ssh, /etc/sudoers.d, /etc/pam.d, /etc/security]
  tasks:
    - name: Look
      ansible.builtin.find: {paths: "@SUBJECT@", patterns: "*.orig", recurse: true}
      register: standard_@ID@_copies
    - name: Remove them
      ansible.builtin.file: {path: "{{ item.path }}", state: absent}
      loop: "{{ standard_@ID@_copies.files }}"

- title: The driver @SUBJECT@ is not available
  applied: 0
  waived: 22
  subjects: [cramfs, hfs, jffs2, udf, dccp, sctp]
  tasks:
    - name: Block it
      ansible.builtin.lineinfile: {path: /etc/modprobe.d/@SUBJECT@.conf, line: "{{ item }}", create: true, mode: go-wx}
      loop: [blacklist @SUBJECT@, install @SUBJECT@ /bin/false]
    - name: Look for it in each kernel
      ansible.builtin.command: find /lib/modules -name @SUBJECT@.{{ item }}
      loop: [ko, ko.xz, ko.zst]
      changed_when: false
    - name: Ask for a reboot
      when: not standard_is_container
      ansible.builtin.set_fact: {standard_wants_reboot: true}

- title: The firewall's @SUBJECT@ chain passes only known ports
  applied: 0
  waived: 28
  subjects: [INPUT, OUTPUT]
  tasks:
    - name: Pass the ports
      when: standard_firewall == "iptables"
      ansible.builtin.iptables: {chain: "@SUBJECT@", protocol: tcp, destination_port: "{{ item }}", jump: ACCEPT}
      loop: "{{ standard_ports }}"

- title: The account @SUBJECT@ is locked
  applied: 0
  waived: 8
  subjects: [games, news, uucp, irc]
  tasks:
    - name: Lock it
      ansible.builtin.user: {name: "@SUBJECT@", password_lock: true}
