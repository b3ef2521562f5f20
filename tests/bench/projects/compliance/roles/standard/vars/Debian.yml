standard_scheduler: cron
standard_privilege_package: sudo
