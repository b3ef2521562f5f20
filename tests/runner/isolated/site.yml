- hosts: all
  gather_facts: false
  vars:
    shelf: {books: [one]}
    marks: !!set {first}
  vars_files: [vars/edition.yml, [/srv/edition.yml, vars/edition.yml]]
  handlers:
    - {name: note, debug: {msg: handled}}
  tasks:
    - name: Each lookup runs once, whether its task is skipped or goes on in a fork
      block:
        - {debug: , when: "lookup('pipe', 'echo skipped >>/srv/evaluated') == 'no'"}
        - {command: echo ran, when: "lookup('pipe', 'echo ran >>/srv/evaluated') == ''"}
        - {debug: {var: item}, with_lines: echo loop >>/srv/evaluated; echo line}
        - template: {src: once.j2, dest: /srv/once}
        - shell: echo {{ item }} >>/srv/evaluated
          loop: [before, forks, after]
          when: item != 'forks' or lookup('pipe', 'echo middle >>/srv/evaluated') == ''
        - shell: echo attempt >>/srv/evaluated; grep -c attempt /srv/evaluated
          register: attempts
          until: attempts.stdout != '1' and lookup('pipe', 'echo ' ~ attempts.stdout) == '3'
          delay: 0
        - {raw: echo raw >>/srv/evaluated}
        - {shell: echo async >>/srv/evaluated, async: 600, poll: 1}
        - command: cat /srv/evaluated /srv/once

    - name: What a task does to its process is gone by the next
      block:
        - {meddle: , loop: [1, 2]}
        - meddle:
        - {meddle: {ask: true}, ignore_errors: true}
        - debug: &counts {msg: "{{ lookup('count') }} {{ lookup('count') }}"}
        - debug: *counts
        - debug: &filters {msg: "{{ 0 | count_calls }} {{ [0] | map('count_calls') | first }}"}
        - debug: *filters
        - debug: &hiding {msg: "{{ 'a' | win_basename }}"}
        - debug: *hiding
        - debug: {msg: "{{ shelf.books.append('two') }}{{ shelf }}"}
        - debug: {msg: "{{ marks.add('second') }}{{ marks | sort }}"}
        - debug: {msg: "{{ shelf }} {{ marks | sort }} {{ lookup('env', 'MEDDLED') }}"}

    - name: A block's keywords are evaluated for each of its tasks
      environment: {COLOUR: "{{ colour | default('none') }}"}
      ignore_errors: "{{ colour is defined }}"
      module_defaults:
        debug: {msg: "{{ colour | default('none') }}"}
      block:
        - command: printenv COLOUR
        - debug:
        - set_fact: {colour: red}
        - command: printenv COLOUR
        - debug:
        - fail:

    - name: A task that is reached again starts afresh
      include_tasks: item.yml
      loop: [a, b]
      loop_control: {loop_var: letter}

    - name: Nothing that is kept is out of date
      block:
        - debug: &kept {msg: "{{ edition }} {{ kind | default('none') }} {{ ansible_facts.kind | default('none') }}"}
        - copy: {dest: /srv/edition.yml, content: "edition: second"}
        - set_fact: {kind: [old], cacheable: true}
        - debug: *kept
        - copy: {dest: /srv/edition.yml, content: "edition: latest"}
        - set_fact: {kind: [new], cacheable: true}
        - debug: *kept
        - meta: clear_facts
        - debug: *kept
        - debug: {msg: "{{ 'a\\tb' }} {{ 'word' | title }}"}
        - debug: {msg: "{{ 'word' | title }}"}
        - include_role: {name: late}
        - debug: {msg: "{{ 'a/b' | ansible.builtin.basename }}"}
          loop: [1, 2]
        - copy: {dest: /srv/text, content: "{{ '{{ 1 }} [[ 2 ]]' }}"}
        - debug: {msg: "{{ lookup('template', '/srv/text') }}"}
        - debug: {msg: "{{ lookup('template', '/srv/text', variable_start_string='[[', variable_end_string=']]') }}"}
        - {set_fact: {drawn: "{{ drawn | default([]) + [(2**64) | random] }}"}, loop: [1, 2], no_log: true}
        - assert: {that: drawn | unique | length == 2}

    - name: The inventory is changed, and errors are handled
      block:
        - group_by: {key: painted}
        - debug: {var: group_names}
        - debug: {msg: "{{ missing }}"}
      rescue:
        - debug: {var: ansible_failed_task.action}
        - {assert: {that: [true, colour == 'blue']}, ignore_errors: true}
        - {command: sleep 600, timeout: 1, ignore_errors: true}
