database_roles: []
database_names: []
database_extensions: []
database_locales: [en_GB.UTF-8]
database_options:
  max_connections: 50
  log_min_duration_statement: 500
database_clients:
  - local all postgres peer
  - local all all peer
  - host all all 127.0.0.1/32 scram-sha-256
database_backups: false
database_primary: ""
