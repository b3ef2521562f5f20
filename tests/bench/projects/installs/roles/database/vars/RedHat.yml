database_os:
  version: 15
  packages: [postgresql-server, postgresql-contrib, python3-psycopg2]
  service: postgresql
  data: /var/lib/pgsql/data
  settings: /var/lib/pgsql/data
  programs: /usr/bin
