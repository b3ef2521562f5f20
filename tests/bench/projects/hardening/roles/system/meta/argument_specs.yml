main:
  short_description: Tightens a system's accounts, files and packages
  options:
    system_umask: {type: str}
    system_password_days: {type: int}
    system_password_length: {type: int}
    system_auditing: {type: bool}
    system_tuning: {type: bool}
    system_kept_accounts: {type: list, elements: str}
    system_unwanted_packages: {type: list, elements: str}
    system_folders: {type: list, elements: dict}
    system_limits: {type: list, elements: dict}
