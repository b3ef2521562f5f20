no_login: /sbin/nologin
first_person: 1000
quality_package: libpwquality
driver_package: kmod
cache_package: pam_ccreds
secrets_group: root
secrets_mode: "0000"
audit_package: audit
hash_method: SHA512
terminals: [console, tty1, ttyS0]
