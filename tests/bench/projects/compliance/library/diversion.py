"""Keeps upgrades of a package from replacing a file."""

from ansible.module_utils.basic import AnsibleModule


def main():
    module = AnsibleModule({"path": {"type": "path", "required": True}})
    path, divert = module.params["path"], module.get_bin_path("dpkg-divert", required=True)
    _, listed, _ = module.run_command([divert, "--list", path], check_rc=True)
    if not listed:
        module.run_command([divert, "--local", "--no-rename", "--add", path], check_rc=True)
    module.exit_json(changed=not listed)


if __name__ == "__main__":
    main()
