"""Makes an RSA key for SSH, unless it is there."""

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule


def main():
    module = AnsibleModule({"path": {"type": "path", "required": True}, "bits": {"type": "int"}})
    path, bits = module.params["path"], str(module.params["bits"])
    keygen = module.get_bin_path("ssh-keygen", required=True)
    is_missing = not Path(path).exists()
    if is_missing:
        module.run_command([keygen, "-q", "-t", "rsa", "-b", bits, "-N", "", "-f", path], check_rc=True)
    _, fingerprint, _ = module.run_command([keygen, "-l", "-f", path], check_rc=True)
    module.exit_json(changed=is_missing, fingerprint=fingerprint)


if __name__ == "__main__":
    main()
