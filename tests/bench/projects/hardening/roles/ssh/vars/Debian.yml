ssh_packages: [openssh-server, openssh-client]
ssh_service: ssh
