"""Sets one of PAM's limits, in a file of its own."""

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

FIELDS = ("who", "kind", "item", "value")


def main():
    module = AnsibleModule({name: {"required": True} for name in FIELDS})
    file = Path(f"/etc/security/limits.d/{module.params['item']}.conf")
    line = " ".join(module.params[name] for name in FIELDS) + "\n"
    differs = not file.exists() or file.read_text() != line
    if differs:
        file.write_text(line)
    module.exit_json(changed=differs)


if __name__ == "__main__":
    main()
