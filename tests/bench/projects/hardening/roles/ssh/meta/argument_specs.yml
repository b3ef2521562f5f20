main:
  short_description: Tightens OpenSSH
  options:
    ssh_ports: {type: list, elements: int}
    ssh_least_modulus: {type: int}
    ssh_options: {type: dict}
    ssh_authorities: {type: list, elements: str}
