ssh_packages: [openssh-server, openssh-clients]
ssh_service: sshd
