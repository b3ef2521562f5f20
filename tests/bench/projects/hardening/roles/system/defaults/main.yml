system_umask: "027"
system_password_days: 90
system_password_length: 14
system_idle_seconds: 900
system_auditing: false
system_tuning: false
system_expire_passwords: false
system_kept_accounts: [root, sync]
system_unwanted_packages: [telnetd, rsh-server, nis, xinetd, tftpd-hpa]
system_unwanted_drivers: [cramfs, hfs, hfsplus, jffs2, udf, dccp, sctp]
system_program_folders: [/usr/local/sbin, /usr/local/bin, /usr/sbin, /usr/bin]
system_schedules: [crontab, cron.d, cron.hourly, cron.daily, cron.weekly, cron.monthly]
system_trust_files: [.rhosts, .netrc]
system_unprivileged_programs: [chfn, chsh, newgrp, expiry, wall, write, rcp, rlogin, rsh, mtr, arping, pkexec]
system_limits:
  - {who: "*", kind: hard, item: core, value: 0}
system_kernel_settings:
  fs.protected_hardlinks: 1
  fs.protected_symlinks: 1
  fs.suid_dumpable: 0
  kernel.dmesg_restrict: 1
  kernel.kptr_restrict: 2
  kernel.sysrq: 0
  net.ipv4.conf.all.accept_redirects: 0
  net.ipv4.conf.all.log_martians: 1
  net.ipv4.conf.all.rp_filter: 1
  net.ipv4.conf.all.send_redirects: 0
  net.ipv4.tcp_syncookies: 1
  net.ipv6.conf.all.accept_ra: 0
system_folders:
  - {path: /boot, mode: "0700"}
  - {path: /home, mode: "0755"}
  - {path: /opt, mode: "0755"}
  - {path: /root, mode: "0700"}
  - {path: /srv, mode: "0751"}
  - {path: /tmp, mode: "1777"}
  - {path: /var, mode: "0755"}
  - {path: /var/log, mode: "0755"}
  - {path: /var/log/audit, mode: "0700"}
  - {path: /var/tmp, mode: "1777"}
