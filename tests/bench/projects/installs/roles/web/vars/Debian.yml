web_os: {user: www-data, packages: [nginx], sites: /etc/nginx/sites-enabled}
