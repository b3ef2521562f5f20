php_os:
  version: "8.2"
  prefix: php8.2-
  service: php8.2-fpm
  root: /etc/php/8.2
  pools: /etc/php/8.2/fpm/pool.d
  servers: [cli, fpm]
