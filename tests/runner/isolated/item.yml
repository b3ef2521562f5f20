- debug: {msg: "{{ letter }} {{ inner }}"}
  vars: {inner: "{{ letter | upper }}"}
  changed_when: letter == 'b'
  notify: note
