web_os: {user: nginx, packages: [nginx], sites: /etc/nginx/conf.d}
