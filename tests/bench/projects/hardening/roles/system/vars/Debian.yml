no_login: /usr/sbin/nologin
first_person: 1000
quality_package: libpam-pwquality
driver_package: kmod
cache_package: libpam-ccreds
secrets_group: shadow
secrets_mode: "0640"
audit_package: auditd
hash_method: YESCRYPT
terminals: [console, tty1, ttyS0]
