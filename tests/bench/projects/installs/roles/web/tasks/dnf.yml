- name: Install nginx
  ansible.builtin.dnf: {name: "{{ web_packages }}"}
