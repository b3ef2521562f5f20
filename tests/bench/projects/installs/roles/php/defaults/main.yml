php_parts: [cli, fpm, dev, apcu, curl, gd, intl, mbstring, opcache, pgsql, xml, zip]
php_settings:
  memory_limit: 256M
  upload_max_filesize: 32M
  expose_php: "Off"
  date.timezone: UTC
php_caches:
  apcu: {apc.shm_size: 64M}
  opcache: {opcache.memory_consumption: 128, opcache.validate_timestamps: 0}
php_pools: [shop]
php_children: 10
php_pecl_extensions: []
php_debugger: false
php_sessions_folder: ""
