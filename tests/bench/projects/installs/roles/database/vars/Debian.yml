database_os:
  version: 15
  packages: [postgresql, postgresql-contrib, libpq-dev]
  service: postgresql
  data: /var/lib/postgresql/15/main
  settings: /etc/postgresql/15/main
  programs: /usr/lib/postgresql/15/bin
