php_os:
  version: "8.2"
  prefix: php-
  service: php-fpm
  root: /etc/php.d
  pools: /etc/php-fpm.d
  servers: [.]
