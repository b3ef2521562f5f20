ssh_ports: [22]
ssh_least_modulus: 3071
ssh_authorities: []
ssh_revoked_keys: []
ssh_principals: {}
ssh_options:
  PermitRootLogin: "no"
  PasswordAuthentication: "no"
  X11Forwarding: "no"
  AllowTcpForwarding: "no"
  MaxAuthTries: 3
  ClientAliveInterval: 300
  LogLevel: VERBOSE
  UsePAM: "yes"
ssh_choices:
  ciphers:
    - {since: "6.5", names: [aes256-gcm@openssh.com, aes256-ctr]}
    - {since: "10.0", names: [aes256-gcm@openssh.com]}
  macs:
    - {since: "5.9", names: [hmac-sha2-512]}
    - {since: "6.5", names: [hmac-sha2-512-etm@openssh.com, hmac-sha2-256-etm@openssh.com]}
  exchanges:
    - {since: "6.5", names: [curve25519-sha256@libssh.org]}
    - {since: "8.5", names: [sntrup761x25519-sha512@openssh.com, curve25519-sha256]}
    - {since: "9.9", names: [mlkem768x25519-sha256, curve25519-sha256]}
  host_keys:
    - {since: "5.7", names: [/etc/ssh/site_rsa_key]}
    - {since: "6.5", names: [/etc/ssh/site_rsa_key, /etc/ssh/ssh_host_ed25519_key]}
