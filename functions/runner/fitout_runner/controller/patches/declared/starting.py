"""What is changed as Ansible starts: its settings, its inventory, and how it reads a project."""

from fitout_runner.controller.patches.targets import Attribute, Function, Patch

_CLI = "ansible.cli"
_OPTIONS = "ansible.cli.arguments.option_helpers"
_VAULT = "ansible.parsing.vault"
_DATA_LOADER = "ansible.parsing.dataloader"

# Starting sooner, applied in definitions.py before the settings are read.

READ_DEFINITIONS = Patch(
    "ansible.config.manager:yaml_load",
    why="Each start parses the definitions of all settings.",
    expects={(2, 21): Attribute(used_in=("ansible.config.manager",))},
)
READ_ROUTING = Patch(
    "ansible.utils.collection_loader._collection_finder:_meta_yml_to_dict",
    why="Each start parses the list of the thousands of plugins that have moved to collections.",
    expects={
        (2, 21): Function(
            "(yaml_string_data, content_id)", used_in=("ansible.utils.collection_loader._collection_finder",)
        )
    },
)

# Settings, applied in settings.py. An environment variable would not do for these, because most new values
# depend on what ansible.cfg says, and the rest would reach every command that a task runs. They stand here
# because two of them must be verified before the rest of Ansible is imported.

ROLES_PATH = Patch(
    "ansible.constants:DEFAULT_ROLES_PATH",
    why="The roles that were bundled at publish time are searched after the project's own.",
    expects=Attribute(used_in=("ansible.playbook.role.definition",)),
)
COLLECTIONS_PATH = Patch(
    "ansible.constants:COLLECTIONS_PATHS",
    why="The collections that were bundled at publish time are searched after the project's own.",
    expects=Attribute(used_in=("ansible.plugins.loader",)),
)
LOG_PATH = Patch(
    "ansible.constants:DEFAULT_LOG_PATH",
    why="Ansible's own log would stay on the disk with no secret masked.",
    expects=Attribute(used_in=("ansible.utils.display",), copied_on_import=True),
)
FACT_CACHE = Patch(
    "ansible.constants:CACHE_PLUGIN",
    why="A shared fact cache may be out of reach, and a lasting one holds the facts of another boot.",
    expects={
        (2, 18): Attribute(used_in=("ansible.vars.fact_cache",)),
        (2, 19): Attribute(used_in=("ansible.vars.manager",)),
    },
)
STRATEGY = Patch(
    "ansible.constants:DEFAULT_STRATEGY",
    why="A project's Mitogen strategy is dropped, because fitout has its own acceleration.",
    expects=Attribute(used_in=("ansible.playbook.play",), copied_on_import=True),
)
LOAD_CALLBACKS = Patch(
    "ansible.constants:DEFAULT_LOAD_CALLBACK_PLUGINS",
    why="A module step runs the `ansible` command, which would not otherwise load the recorder.",
    expects=Attribute(used_in=("ansible.cli.adhoc",)),
)
BECOME_PASSWORD_FILE = Patch(
    "ansible.constants:BECOME_PASSWORD_FILE",
    why="The file is on a workstation, and root needs no password to become another user.",
    expects=Attribute(used_in=(_OPTIONS,)),
)
CONNECTION_PASSWORD_FILE = Patch(
    "ansible.constants:CONNECTION_PASSWORD_FILE",
    why="The file is on a workstation, and a local connection needs no password.",
    expects=Attribute(used_in=(_OPTIONS,)),
)
VAULT_IDENTITIES = Patch(
    "ansible.constants:DEFAULT_VAULT_IDENTITY_LIST",
    why="An identity whose password file is not in the release would stop Ansible.",
    expects=Attribute(used_in=(_CLI,)),
)
VAULT_PASSWORD_FILE = Patch(
    "ansible.constants:DEFAULT_VAULT_PASSWORD_FILE",
    why="A password file that is not in the release would stop Ansible, and the job's password comes first.",
    expects=Attribute(used_in=(_CLI,)),
)
VAULT_ID_MATCH = Patch(
    "ansible.constants:DEFAULT_VAULT_ID_MATCH",
    why="The job's one password is tried on every vault, whatever label the vault has.",
    expects=Attribute(used_in=(_VAULT,)),
)
STDOUT_CALLBACK = Patch(
    "ansible.constants:DEFAULT_STDOUT_CALLBACK",
    why="A missing callback only changes how the log looks, which is no reason to fail a launch.",
    expects=Attribute(used_in=("ansible.executor.task_queue_manager", "ansible.cli.adhoc")),
)

# Starting a run, applied in cli.py and inventory.py.

PREPARE_RUN = Patch(
    "ansible.cli:CLI._play_prereqs",
    why="Secrets become extra variables here, so that they are on no command line and in no file.",
    expects={
        (2, 18): Function("()", used_in=("ansible.cli.playbook", "ansible.cli.adhoc")),
        (2, 19): Function("(self)", used_in=("ansible.cli.playbook", "ansible.cli.adhoc")),
    },
)
INVENTORY_CLASS = Patch(
    "ansible.cli:InventoryManager",
    why="An inventory plugin could add hosts, but could not skip other sources or narrow each play.",
    expects=Function("(loader, sources=..., parse=..., cache=...)", used_in=(_CLI,)),
)
PARSE_SOURCES = Patch(
    "ansible.inventory.manager:InventoryManager.parse_sources",
    why="This instance and its peers are added, and added again when a play refreshes the inventory.",
    expects=Function("(self, cache=...)", used_in=("ansible.inventory.manager",)),
)
PARSE_SOURCE = Patch(
    "ansible.inventory.manager:InventoryManager.parse_source",
    why="A dynamic inventory is evaluated offline or skipped, as an instance cannot ask its service.",
    expects=Function("(self, source, cache=...)", used_in=("ansible.inventory.manager",)),
)
RECONCILE = Patch(
    "ansible.inventory.manager:InventoryManager.reconcile_inventory",
    why="After `group_by` or `add_host`, Ansible would put the hosts that peers replace back into `all`.",
    expects=Function("(self)", used_in=("ansible.inventory.manager",)),
)
GET_HOSTS = Patch(
    "ansible.inventory.manager:InventoryManager.get_hosts",
    why="Plays run only on this instance. With `--limit`, a play for localhost would be left out.",
    expects=Function(
        "(self, pattern=..., ignore_limits=..., ignore_restrictions=..., order=...)",
        used_in=("ansible.executor.playbook_executor",),
    ),
)
HOST_VARIABLES = Patch(
    "ansible.vars.hostvars:HostVars.raw_get",
    why="In `hostvars` the instance has the facts that its peers see. In the fact cache they would pass for "
    "all of its facts, and a play might not gather the rest.",
    expects=Function("(self, host_name)", used_in=("ansible.vars.hostvars",)),
)
WARN_IF_RESERVED = Patch(
    "ansible.vars.manager:warn_if_reserved",
    why="An `aws_ec2` inventory gives each instance `tags`, and the project cannot act on a warning of that.",
    expects=Function("(myvars, additional=...)", used_in=("ansible.vars.manager",)),
)

# Masking, applied in vaults.py.

DECRYPT = Patch(
    "ansible.parsing.vault:VaultLib.decrypt",
    why="The runner learns each decrypted value in time to mask it. No plugin is told of a decryption.",
    expects={
        (2, 18): Function(
            "(self, vaulttext, filename=..., obj=...)", used_in=(_DATA_LOADER, "ansible.parsing.yaml.objects")
        ),
        (2, 19): Function("(self, vaulttext)", used_in=(_DATA_LOADER, _VAULT)),
    },
)

# What a playbook reads in a bake, applied in reads.py.

COMPILE_TEMPLATE = Patch(
    "jinja2.environment:Environment._generate",
    why="Every template, condition and nested variable that is evaluated passes here, in every series.",
    expects=Function("(self, source, name, filename, defer_init=...)", used_in=("jinja2.environment",)),
)
