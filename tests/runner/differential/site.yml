# Run both ways by test_acceleration.py. Whatever it prints or leaves behind must come out the same.
- hosts: all
  become: true
  environment: {FROM_PLAY: "yes"}
  tasks:
    - ping:
    - group: {name: app, gid: 2000}
    - user: {name: app, uid: 2000, group: app, comment: Äpp}
    - getent: {database: passwd, key: app}
    - file: {path: /srv/app, state: directory, owner: app, mode: "2750"}
    - copy: {src: parts, dest: /srv/app/, mode: "0640"}
    - copy: {content: "a = 1\r\n", dest: ~app/settings, validate: "grep a %s"}
    - copy: {src: /bin/bash, dest: /srv/app/large}
    - copy: {src: hello.sh, dest: /srv/app/modeless}
    - template: {src: app.conf.j2, dest: /srv/app/app.conf, group: app}
      loop: [first, again]
      notify: Restart
    - lineinfile: {path: /etc/environment, line: LATE=1}
    - blockinfile: {path: /srv/app/app.conf, block: "two\nlines"}
    - replace: {path: /srv/app/app.conf, regexp: "443", replace: "8443"}
    - assemble: {src: /srv/app/parts, dest: /srv/app/whole}
    - slurp: {src: /srv/app/whole}
    - stat: {path: /srv/app/whole}
    - find: {paths: /srv/app, patterns: "*.conf"}
    - tempfile: {path: /var/tmp}
    - command: tar -cf /var/tmp/parts.tar parts
      args: {chdir: /srv/app}
    - unarchive: {src: /var/tmp/parts.tar, dest: /home/app, remote_src: true}
    - cron: {name: tidy, job: "true", hour: "3", cron_file: app, user: app}
    - wait_for: {path: /srv/app/whole, search_regex: two}

    - name: What a command inherits
      connection: local
      shell: |
        echo "$FROM_PLAY $FROM_TASK $HOME"; ls site.yml; umask; ulimit -n; nproc; cat
        grep SigIgn /proc/self/status; tty || echo é >&2
      environment: {FROM_TASK: 1}
    - {shell: 'echo "${FROM_TASK-gone}"'}
    - {command: cat, args: {stdin: given}}
    - {setup: {filter: ansible_date_time, gather_subset: ["!all", "!min", date_time]}, environment: {TZ: UTC-9}}
    - copy: {dest: /etc/security/limits.d/app.conf, content: "app - nofile 777\n"}
    - name: What another user's command inherits
      shell: |
        id; umask; cat /proc/self/limits; grep -E '^(Cap|Sig[IB])' /proc/self/status
        stat -c %U /proc/$PPID/environ; ls /proc/$PPID/fd | wc -l
        echo "$HOME $USER $LOGNAME $SUDO_USER $PATH $FROM_PLAY $FROM_TASK"
      environment: {FROM_TASK: "it's"}
      become_user: app
    - {copy: {content: theirs, dest: ~/own}, become_user: app}
    - {copy: {content: denied, dest: /etc/shadow}, become_user: app, ignore_errors: true}
    - {house: {file: /home/app/unclosed}, become_user: app}
    # This fails while any process is the user's.
    - user: {name: app, uid: 2001}
    - {house: {file: /srv/absent/file}, ignore_errors: true}
    - get_url: {url: "file:///srv/app/whole", dest: /srv/app/fetched}
    - uri: {url: "http://127.0.0.1:9"}
      ignore_errors: true
    - debconf: {name: app, question: app/port, vtype: string, value: "80"}
    - dpkg_selections: {name: cron, selection: hold}
    - {shell: 'echo "$LC_CTYPE"', environment: {LANG: C}}
    - {command: echo later, async: 60, poll: 1}
    - {command: sleep 30, timeout: 1, ignore_errors: true}
    - {command: printf '\377', ignore_errors: true}
    - {ping: {data: crash}, ignore_errors: true}
    - {command: sh -c 'cat; printenv DAY', environment: {DAY: 2001-02-03}, args: {stdin: 2001-02-03}}
    - {command: /absent, ignore_errors: true}
    - {file: {path: /srv/app/whole, state: link, src: /etc}, ignore_errors: true}
    - {copy: {content: unwritten, dest: /srv/app/whole}, check_mode: true}
    - raw: echo raw
    - script: hello.sh there

    - command: hostname renamed
    - setup: {gather_subset: ["!all", "!min", platform], filter: ansible_hostname}
    - copy:
        dest: /etc/systemd/system/app.service
        content: "[Service]\nExecStart=/bin/sleep 600\n[Install]\nWantedBy=multi-user.target\n"
    - systemd: {name: app, daemon_reload: true, enabled: true}
    - systemd_service: {name: app, state: started}
    - service_facts:
    # These are the states that the module asks for unit by unit.
    - debug: {msg: "{{ ansible_facts.services.values() | rejectattr('state', 'in', ['running', 'stopped']) }}"}
    - debug: {msg: "{{ ansible_facts.distribution }} {{ ansible_facts.processor_nproc }} {{ ansible_facts.hostname }}"}
  handlers:
    - name: Restart
      service: {name: app, state: restarted}
