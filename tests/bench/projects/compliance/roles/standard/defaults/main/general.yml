standard_folder: /etc/standard
standard_purge: false
standard_firewall: none
standard_ports: [22, 53, 80, 123, 443, 8080]
standard_is_container: false
standard_wants_reboot: false
standard_warnings: []
standard_warning_count: 0
standard_banner: This system is monitored.
