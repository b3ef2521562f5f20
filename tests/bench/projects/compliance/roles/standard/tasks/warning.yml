- name: Note {{ standard_control }}
  ansible.builtin.set_fact: {standard_warnings: "{{ standard_warnings + [standard_control] }}"}

- name: Count {{ standard_control }}
  ansible.builtin.set_fact: {standard_warning_count: "{{ standard_warning_count | int + 1 }}"}
