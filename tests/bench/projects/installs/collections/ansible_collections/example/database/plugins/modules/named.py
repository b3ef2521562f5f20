"""Makes a role, a database or an extension, unless there is one of that name."""

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.example.database.plugins.module_utils.session import cursor

NAMES = {
    "role": "SELECT rolname FROM pg_roles",
    "database": "SELECT datname FROM pg_database",
    "extension": "SELECT extname FROM pg_extension",
}


def main():
    module = AnsibleModule({"kind": {"choices": list(NAMES), "required": True}, "name": {"required": True}})
    kind, name = module.params["kind"], module.params["name"]
    with cursor() as session:
        session.execute(NAMES[kind])
        is_missing = (name,) not in session.fetchall()
        if is_missing:
            session.execute(f'CREATE {kind} "{name}"')
    module.exit_json(changed=is_missing)


if __name__ == "__main__":
    main()
