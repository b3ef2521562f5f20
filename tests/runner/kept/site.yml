# Run by test_acceleration.py. After each change to the host, a task must act as a new Python would.
- name: apt's cache
  hosts: all
  gather_facts: false
  module_defaults: {ansible.builtin.apt: {update_cache: false}}
  tasks:
    - name: Count each program that opens the cache, since it asks dpkg for the architectures
      shell: |
        printf '#!/bin/sh\necho >>/run/opened\nexec dpkg "$@"\n' >/usr/local/bin/counted
        chmod +x /usr/local/bin/counted
        echo 'Dir::Bin::dpkg "/usr/local/bin/counted";' >/etc/apt/apt.conf.d/counted
        echo 'deb [trusted=yes] copy:/srv/repository ./' >/etc/apt/sources.list
    - {script: "publish.sh {{ item }}", loop: [part 1, app 1 part]}
    - {apt: {name: app, update_cache: true}, register: it, failed_when: not it.changed}
    - &unchanged {apt: {name: app, state: latest}, register: it, failed_when: it.changed or it.failed}
    - package_facts:
    - command: rm /run/opened
    - package_facts:
    - {assert: {that: "ansible_facts.packages.part[0].version == '1'"}}
    - {<<: *unchanged, environment: {DEBIAN_PRIORITY: high}}
    - {apt: {name: other, state: absent}, register: it, failed_when: it.changed or it.failed}
    - {stat: {path: /run/opened}, register: opened, failed_when: opened.stat.exists}

    - name: A package that came as a dependency is marked when a task names it
      apt: {name: part}
    - {command: apt-mark showauto part, register: it, failed_when: it.stdout != ''}

    - *unchanged
    - script: publish.sh app 2
    - command: apt-get update
    - &changed {apt: {name: app, state: latest}, check_mode: true, register: it, failed_when: not it.changed}
    - copy: {dest: /etc/apt/preferences.d/app, content: "Package: app\nPin: version 2\nPin-Priority: -1\n"}
    - *unchanged
    - shell: ": >/etc/apt/preferences.d/app"
    - *changed
    - shell: echo 'Dir::Etc::sourcelist "/dev/null";' >/srv/apt.conf
    - {<<: *unchanged, environment: {APT_CONFIG: /srv/apt.conf}}
    - *changed
    - shell: echo '#include "/srv/included";' >/etc/apt/apt.conf.d/included; echo >/srv/included
    - *changed
    - command: cp /srv/apt.conf /srv/included
    - *unchanged
    - command: rm /etc/apt/apt.conf.d/included
    - package_facts:
    - command: dpkg --remove app
    - package_facts:
    - {assert: {that: "'app' not in ansible_facts.packages"}}
    - command: sed -i s/^deb/broken/ /etc/apt/sources.list
    - {apt: {name: part}, register: it, failed_when: "'broken' not in it.msg"}

- name: Python's libraries
  hosts: all
  gather_facts: false
  vars: {packages: /usr/lib/python3/dist-packages}
  tasks:
    - {count_parsed: , register: it, failed_when: it.times > 1, when: "ansible_version.minor >= 21"}
    - {imports: , register: first, failed_when: first.version is not none}
    - shell: mkdir /srv/python; echo VERSION=1 >/srv/python/late.py; echo /srv/python >{{ packages }}/late.pth
    - {imports: , register: first, failed_when: first.version != 1}
    - shell: echo VERSION=22 >/srv/python/late.py
    - {imports: , register: it, failed_when: it.version != 22 or it.parent != first.parent}

    - user: {name: app}
    - &as_app {imports: , become: true, become_user: app, register: it, failed_when: it.parent != first.parent}
    - name: Where sudo gives what a fork cannot take on, it starts a new Python
      copy: {dest: /etc/security/limits.d/app.conf, content: "app - priority 5\n"}
    - {command: nice, become: true, become_user: app, register: it, failed_when: it.stdout != '5'}
    - command: rm /etc/security/limits.d/app.conf
    - *as_app
    - shell: folder=$(python3 -m site --user-site); mkdir -p $folder; echo VERSION=3 >$folder/late.py
      become: true
      become_user: app
    - {imports: , become: true, become_user: app, register: it, failed_when: it.version != 3}

    - name: A server that a task has ended is replaced
      command: kill {{ first.parent }}
    - {imports: , register: it, failed_when: it.version != 22}
