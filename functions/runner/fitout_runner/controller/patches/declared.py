"""The one list of what fitout changes in Ansible, and of the private things that it reads there.

To add a patch, declare a `Patch` here, and apply it with `wrap`, `replace` or `override` in a module of
this package. To read something private, add a `Dependency` to `READ_ONLY`. `RUNNER --check-patches`
verifies every entry of this file, in order. Importing this file imports nothing of Ansible's.
"""

from fitout_runner.controller.patches.targets import Attribute, Dependency, Function, Patch, Subclass, Text

# The patches that only save the controller time are for this series and later ones.
FIRST_WITH_SHORTCUTS = (2, 21)

_CLI = "ansible.cli"
_OPTIONS = "ansible.cli.arguments.option_helpers"
_EXECUTOR = "ansible.executor.task_executor"
_STRATEGY = "ansible.plugins.strategy"
_STRATEGIES = ("ansible.plugins.strategy.linear", "ansible.plugins.strategy.free")
_ACTIONS = "ansible.plugins.action"
_VAULT = "ansible.parsing.vault"
_DATA_LOADER = "ansible.parsing.dataloader"
_LOADER = "ansible.plugins.loader"
_TEMPLATING = "ansible._internal._templating"
_LAZY = f"{_TEMPLATING}._lazy_containers"
_VARIABLES = "ansible.vars.manager"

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

# Choosing tasks and handing them to workers, applied in scheduling.py and handover.py.

EVALUATE_TAGS = Patch(
    "ansible.playbook.taggable:Taggable.evaluate_tags",
    why="A task must match both the run's tags and the step's, whereas `--tags` selects any that match.",
    expects=Function("(self, only_tags, skip_tags, all_vars)", used_in=("ansible.playbook.block",)),
)
QUEUE_TASK = Patch(
    "ansible.plugins.strategy:StrategyBase._queue_task",
    why="Ansible hands a task to a forked worker here, so handover.py makes this the seam for all that must "
    "come first. Strategy plugins are deprecated, and would miss the plays that name a strategy.",
    expects=Function("(self, host, task, task_vars, play_context)", used_in=_STRATEGIES),
)
RECEIVE = Patch(
    "ansible.executor.task_queue_manager:FinalQueue.get",
    why="A worker's result comes back here. A callback gets only a censored copy, which cannot be replayed.",
    expects=Function("(self)", used_in=(_STRATEGY,)),
)
TASK_RESULT = Dependency(
    "ansible.executor.task_result:TaskResult",
    why="In 2.18, this is what a worker sends as its result.",
    expects={(2, 18): Function("(host, task, return_data, task_fields=...)"), (2, 19): None},
)
WIRE_RESULT = Dependency(
    "ansible.executor.task_result:_WireTaskResult",
    why="In 2.19 and 2.20, this is what a worker sends as its result.",
    expects={(2, 19): Function("(*, host_name, task_uuid, return_data, task_fields)"), (2, 21): None},
)
UNIFIED_WIRE_RESULT = Dependency(
    "ansible._internal._task:WireTaskResult",
    why="From 2.21 on, this is what a worker sends as its result.",
    expects={(2, 21): Function("(*, host_name, task_uuid, task_fields, utr)")},
)

# Carrying out tasks in the controller, applied in late_fork.py and isolation.py.

START_WORKER = Patch(
    "ansible.executor.process.worker:WorkerProcess.start",
    why="Most tasks take less time than a fork does, so the worker is forked only when it is needed.",
    expects={(2, 21): Function("(self)", used_in=(_STRATEGY,))},
)
OPEN_WORKER_QUEUE = Patch(
    "ansible.executor.process.worker:WorkerQueue.__init__",
    why="A worker gets the answer to a prompt through this queue, so only a forked one needs it.",
    expects={(2, 21): Function("(self, maxsize=..., *, ctx)")},
)
IMPORT_PLUGIN = Patch(
    "ansible.plugins.loader:PluginLoader._load_module_source",
    why="A task gets its worker before it imports a plugin that is not Ansible's own.",
    expects={(2, 21): Function("(self, *, python_module_name, path)", used_in=(_LOADER,))},
)
NAME_PLUGIN = Patch(
    "ansible.plugins.loader:PluginLoader._update_object",
    why="A task gets its worker before it uses such a plugin. Only here is a plugin's file known, and none "
    "of its code has run.",
    expects={
        (2, 21): Function(
            "(self, *, obj, name, path, redirected_names=..., resolved=...)", used_in=(_LOADER,)
        )
    },
)
CALL_FILTER = Patch(
    f"{_TEMPLATING}._jinja_plugins:JinjaPluginIntercept._invoke_plugin",
    why="A task gets its worker before it calls a filter or a test that is not Ansible's own.",
    expects={(2, 21): Function("(instance, *args, **kwargs)", used_in=(f"{_TEMPLATING}._jinja_plugins",))},
)
CALL_IN_TEMPLATE = Patch(
    f"{_TEMPLATING}._jinja_bits:AnsibleEnvironment.call",
    why="A task gets its worker before a template changes a value in place.",
    expects={
        (2, 21): Function("(self, _AnsibleEnvironment__context, _AnsibleEnvironment__obj, *args, **kwargs)")
    },
)

# Not doing the same work for each task, applied in variables.py, templates.py, keywords.py and
# repeated_work.py.

TAG_OF_VARS = Patch(
    f"{_VARIABLES}:_DEPRECATE_VARS",
    why="For each task, every variable is copied into the deprecated `vars` with this tag.",
    expects={(2, 21): Attribute(used_in=(_VARIABLES,))},
)
GET_VARS = Patch(
    f"{_VARIABLES}:VariableManager.get_vars",
    why="Those copies are kept from one call to the next.",
    expects={(2, 21): Attribute(used_in=_STRATEGIES)},
)
NAMESPACE_FACTS = Patch(
    f"{_VARIABLES}:namespace_facts",
    why="For each task, every fact is copied into `ansible_facts`.",
    expects={(2, 21): Function("(facts)", used_in=(_VARIABLES,))},
)
TOP_LEVEL_FACTS = Patch(
    f"{_VARIABLES}:_clean_and_deprecate_top_level_facts",
    why="For each task, every fact is checked, and copied into a variable of its own.",
    expects={(2, 21): Function("(facts)", used_in=(_VARIABLES,))},
)
LOAD_FILE = Patch(
    "ansible.parsing.dataloader:DataLoader.load_from_file",
    why="For each task, a play's `vars_files` are parsed again.",
    expects={
        (2, 21): Function(
            "(self, file_name, cache=..., unsafe=..., json_only=..., trusted_as_template=...)",
            used_in=(_VARIABLES,),
        )
    },
)
WRAP_VARIABLES = Patch(
    f"{_TEMPLATING}._jinja_bits:_flatten_and_lazify_vars",
    why="For each template, every variable is put into a wrapper, whether or not the template reads it.",
    expects={(2, 21): Function("(mapping)", used_in=(f"{_TEMPLATING}._jinja_bits",))},
)
LAZY_VALUE = Dependency(
    f"{_LAZY}:_LazyValue", why="This is that wrapper.", expects={(2, 21): Function("(value)")}
)
MAKE_LAZY = Dependency(
    f"{_LAZY}:_AnsibleLazyTemplateMixin._try_create",
    why="It makes the dictionary that evaluates what is in such a wrapper.",
    expects={(2, 21): Function("(item, lazy_options=...)")},
)
COMPILE_SOURCE = Patch(
    f"{_TEMPLATING}._jinja_bits:AnsibleEnvironment.compile",
    why="A template is compiled each time that it is evaluated. Jinja's own cache is only for files.",
    expects={
        (2, 21): Function(
            "(self, source, name=..., filename=..., raw=..., defer_init=...)", used_in=("jinja2.environment",)
        )
    },
)
COMPILE_EXPRESSION = Patch(
    f"{_TEMPLATING}._jinja_bits:AnsibleEnvironment.compile_expression",
    why="So is a condition.",
    expects={(2, 21): Function("(self, source, *args, **kwargs)", used_in=(f"{_TEMPLATING}._engine",))},
)
COMPILE_CONTEXT = Dependency(
    f"{_TEMPLATING}._jinja_bits:_TemplateCompileContext",
    why="It says how backslashes are read, and the compiled code depends on that.",
    expects={(2, 21): Function("(*, escape_backslashes)")},
)
TAGGED_TEXT = Patch(
    "ansible.module_utils._internal._datatag:_AnsibleTaggedStr",
    why="Each text of a playbook is copied, with its tags, as its file is loaded and with each of its tasks.",
    expects={(2, 21): Subclass("builtins.str")},
)
READ_KEYWORD = Patch(
    "ansible.playbook.attribute:FieldAttribute.__get__",
    why="A keyword that is set nowhere is slowly asked of each block and include around its task.",
    expects={(2, 21): Function("(self, obj, obj_type=...)")},
)
WRITE_KEYWORD = Patch(
    "ansible.playbook.attribute:Attribute.__set__",
    why="Each write of a keyword makes the name of its attribute anew.",
    expects={(2, 21): Function("(self, obj, value)")},
)
COPY_KEYWORD = Patch(
    "ansible.playbook.base:shallowcopy",
    why="A copy of a task calls it for each of some fifty keywords.",
    expects={(2, 21): Function("(x)", used_in=("ansible.playbook.base",))},
)
KEYWORDS = Patch(
    "ansible.playbook.base:FieldAttributeBase.fattributes",
    why="Each read of a task's keyword works out which keywords its class and its parents' classes have.",
    expects={(2, 21): Attribute(used_in=("ansible.playbook.base",))},
)
KEYWORD_HOLDER = Dependency(
    "ansible.playbook.base:FieldAttributeBase",
    why="Each of its subclasses gets its keywords as a plain attribute.",
    expects={(2, 21): Attribute()},
)
ORIGIN = Dependency(
    "ansible._internal._datatag._tags:Origin",
    why="Each value of a playbook has one. It is immutable, so a result need not copy it.",
    expects={(2, 21): Attribute()},
)
FIND_PLUGIN = Patch(
    "ansible.plugins.loader:PluginLoader.find_plugin_with_context",
    why="Each use of a name in `ansible.builtin` lists a folder, several times for each task.",
    expects={
        (2, 21): Function(
            "(self, name, mod_type=..., ignore_deprecated=..., check_aliases=..., collection_list=...)",
            used_in=(_LOADER,),
        )
    },
)
GET_FUNCTION = Patch(
    "ansible.plugins.loader:Jinja2Loader.get",
    why="Each use of one of Jinja's own filters or tests first searches every file of Ansible's.",
    expects={(2, 21): Function("(self, name, *args, **kwargs)", used_in=(f"{_TEMPLATING}._jinja_plugins",))},
)

# Resuming after a reboot and keeping handlers for a retry, applied in replay.py and scheduling.py.

EXECUTE_META = Patch(
    "ansible.plugins.strategy:StrategyBase._execute_meta",
    why="A `meta` task gets no worker. Its condition is replayed here, and owed handlers are notified here.",
    expects=Function("(self, task, play_context, iterator, target_host)", used_in=_STRATEGIES),
)
LOOP_ITEMS = Patch(
    "ansible.executor.task_executor:TaskExecutor._get_loop_items",
    why="A loop that reboots goes on with the items that it began with.",
    expects=Function("(self)", used_in=(_EXECUTOR,)),
)
EXECUTE_ITEM = Patch(
    "ansible.executor.task_executor:TaskExecutor._execute",
    why="The items of a loop that were done before its reboot get their earlier results.",
    expects={
        (2, 18): Function("(self, variables=...)", used_in=(_EXECUTOR,)),
        (2, 19): Function("(self, templar, variables)", used_in=(_EXECUTOR,)),
        (2, 21): Function("(self)", used_in=(_EXECUTOR,)),
    },
)
DISPATCH_CALL = Patch(
    "ansible._internal._rpc_host:AsyncRPCOperation.dispatch",
    why="The hosts and groups that a worker adds are not in its result, so its calls are replayed too.",
    expects={(2, 21): Function("(self)", used_in=(_STRATEGY,))},
)
INVENTORY_CALLS = Dependency(
    "ansible._internal._worker._inventory_rpc:InventoryRPC",
    why="Its methods are the calls that a worker can make.",
    expects={(2, 21): Attribute()},
)
TASK_CONTEXT = Dependency(
    "ansible._internal._task:TaskContext",
    why="It collects the results of a loop's items, and is given the replayed ones.",
    expects={(2, 21): Attribute()},
)
SECRET_MASKER = Dependency(
    "ansible.module_utils._internal._secrets:_secret_masker",
    why="What Ansible itself has learnt to mask must stay masked after a reboot.",
    expects={(2, 22): Attribute()},
)
START_PLAY = Patch(
    "ansible.executor.play_iterator:PlayIterator.__init__",
    why="The iterator knows which handlers are notified, and no callback is given it.",
    expects=Function("(self, inventory, play, play_context, variable_manager, all_vars, start_at_done=...)"),
)

# Temporary files, applied in temporary_files.py.

MAKE_FOLDER = "tempfile.mkdtemp("
MODULE_WRAPPER = Patch(
    "ansible.executor.module_common:_ANSIBALLZ_CODE",
    why="This program unpacks a module into /tmp, and goes on importing from there while the module runs. "
    "No setting names another folder.",
    expects={(2, 19): Text(MAKE_FOLDER, used_in=("ansible.executor.module_common",))},
)
MODULE_WRAPPER_TEMPLATE = Patch(
    "ansible.executor.module_common:ACTIVE_ANSIBALLZ_TEMPLATE",
    why="In 2.18, that program is made from this.",
    expects={(2, 18): Text(MAKE_FOLDER, used_in=("ansible.executor.module_common",)), (2, 19): None},
)

# Running a task in its worker, applied in connections.py, ssh_settings.py, actions.py and the plugins.

GET_CONNECTION = Patch(
    "ansible.executor.task_executor:TaskExecutor._get_connection",
    why="Every task gets a local connection and a usable Python. Forcing a connection plugin by an extra "
    "variable would change `ansible_connection` for every host, and could not choose task by task.",
    expects=Function("(self, cvars, templar, current_connection)", used_in=(_EXECUTOR,)),
)
REUSE_CONNECTION = Patch(
    "ansible.plugins.connection:ConnectionBase.matches_name",
    why="The items of a loop may differ in host, user or Python, so none reuses the last one's connection.",
    expects=Function("(self, possible_names)", used_in=(_EXECUTOR,)),
)
EXEC_COMMAND = Patch(
    "ansible.plugins.connection:ConnectionBase.exec_command",
    why="A task that is delegated to another host must fail, and not run its command on this one.",
    expects=Function("(self, cmd, in_data=..., sudoable=...)", used_in=(_ACTIONS,)),
)
PUT_FILE = Patch(
    "ansible.plugins.connection:ConnectionBase.put_file",
    why="A task that is delegated to another host must fail, and not write its file on this one.",
    expects=Function("(self, in_path, out_path)", used_in=(_ACTIONS,)),
)
FETCH_FILE = Patch(
    "ansible.plugins.connection:ConnectionBase.fetch_file",
    why="A task that is delegated to another host must fail, and not read its file from this one.",
    expects=Function("(self, in_path, out_path)", used_in=("ansible.plugins.action.fetch",)),
)
GET_BECOME = Patch(
    "ansible.executor.task_executor:TaskExecutor._get_become",
    why="A host without sudo gets the fitout_runuser plugin. Naming that plugin `sudo` would not be "
    "enough, because nothing can shadow `ansible.builtin.sudo`.",
    expects=Function("(self, name)", used_in=(_EXECUTOR,)),
)
BECOME_SAME_USER = Patch(
    "ansible.constants:BECOME_ALLOW_SAME_USER",
    why="Options such as `-i` must work when root becomes root. fitout leaves sudo out where there are none.",
    expects=Attribute(used_in=(_ACTIONS,)),
)
SET_PLUGIN_OPTIONS = Patch(
    "ansible.executor.task_executor:TaskExecutor._set_connection_options",
    why="A become plugin would evaluate its password. Its other options say whether it is needed at all.",
    expects=Function("(self, variables, templar)", used_in=(_EXECUTOR,)),
)
APPLY_SETTINGS = Patch(
    "ansible.playbook.play_context:PlayContext.set_task_and_variable_override",
    why="Ansible evaluates the SSH user, password and key for every task, before any plugin is loaded.",
    expects=Function("(self, task, variables, templar)", used_in=(_EXECUTOR, "ansible.plugins.strategy")),
)
NAME_SETTINGS = Patch(
    "ansible.playbook.play_context:PlayContext.update_vars",
    why="A task can still read those settings by each of their names.",
    expects=Function("(self, variables)", used_in=(_EXECUTOR,)),
)
BECOME_COMMAND = Patch(
    "ansible.plugins.become.sudo:BecomeModule.build_become_command",
    why="The fitout_runuser plugin is the sudo plugin with another command.",
    expects=Function("(self, cmd, shell)", used_in=(_ACTIONS,)),
)
GET_ACTION = Patch(
    "ansible.plugins.loader:action_loader.get",
    why="Every action is adapted as it is made, and `reboot` gets the fitout_reboot plugin. Naming that "
    "plugin `reboot` would not be enough, because nothing can shadow `ansible.builtin.reboot`.",
    expects=Function("(name, *args, **kwargs)", used_in=(_EXECUTOR,)),
)
RUN_ACTION = Patch(
    "ansible.plugins.action:ActionBase.run",
    why="`set_stats` keeps what a `no_log` task sets from the callbacks, and `raw` waits for the package "
    "manager. These are wrapped, because a plugin in their place would hide a project's own version.",
    expects=Function("(self, tmp=..., task_vars=...)", used_in=(_EXECUTOR,)),
)
CONFIGURE_MODULE = Patch(
    "ansible.plugins.action:ActionBase._configure_module",
    why="Each module gets the Python that the host has at that moment, and an accelerated one is not packed.",
    expects=Function("(self, module_name, module_args, task_vars)", used_in=(_ACTIONS,)),
)
MAKE_TASK_FOLDER = Patch(
    "ansible.plugins.action:ActionBase._make_tmp_path",
    why="On this machine, a task's temporary folder can be made without starting a shell.",
    expects=Function("(self, remote_user=...)", used_in=(_ACTIONS,)),
)
REMOVE_TASK_FOLDER = Patch(
    "ansible.plugins.action:ActionBase._remove_tmp_path",
    why="That folder can be removed without one too.",
    expects=Function("(self, tmp_path, force=...)", used_in=(_ACTIONS,)),
)
OWNS_TASK_FOLDER = Patch(
    "ansible.plugins.action:ActionBase._cleanup_remote_tmp",
    why="Only the action that made the folder removes it.",
    expects=Attribute(used_in=(_ACTIONS,)),
)
CHANGE_MODE = Patch(
    "ansible.plugins.action:ActionBase._remote_chmod",
    why="A file in that folder can be made executable without a shell.",
    expects=Function("(self, paths, mode, sudoable=...)", used_in=(_ACTIONS,)),
)
EXECUTE_MODULE = Patch(
    "ansible.plugins.action:ActionBase._execute_module",
    why="Package and service modules need help on a first boot and in an image, and apt gets the variable "
    "that accelerates its installs. Any action may run a module, so no plugin sees them all.",
    expects=Function(
        "(self, module_name=..., module_args=..., tmp=..., task_vars=..., persist_files=..., "
        "delete_remote_tmp=..., wrap_async=..., ignore_unknown_opts=...)",
        used_in=("ansible.plugins.action.normal", "ansible.plugins.action.command"),
    ),
)

# Packing modules, applied in packing.py.

FIND_IMPORTS = Patch(
    "ansible.executor.module_common:ModuleDepFinder.__init__",
    why="For each module that it packs, Ansible would parse the same files of its own again.",
    expects={(2, 21): Function("(self, module_fqn, module_data, is_pkg_init=..., *args, **kwargs)")},
)

# Inside a fork, applied in forks/run_command.py and verified in packing.py.

RUN_COMMAND = Patch(
    "ansible.module_utils.basic:AnsibleModule.run_command",
    why="`apt` runs apt-mark with nothing to mark, and `service_facts` runs systemctl once for each unit.",
    expects=Attribute(used_in=("ansible.modules.apt", "ansible.modules.service_facts")),
)

# These are only read or called, so a rename raises by itself. They are listed for the check to find it early.

READ_ONLY = [
    Dependency(
        "ansible.module_utils._internal._json._profiles._module_legacy_m2c:Decoder",
        why="Each worker would import it to decode a module's result, so it is preloaded.",
        expects={(2, 19): Attribute()},
    ),
    Dependency(
        "ansible.module_utils._internal._json._profiles._module_legacy_c2m:Encoder",
        why="Each worker would import it to encode a module's arguments, so it is preloaded.",
        expects={(2, 19): Attribute()},
    ),
    Dependency(
        "ansible._internal._task:UnifiedTaskResult.from_action_result_dict",
        why="Its first call fills a cache that each worker would fill again, so it is preloaded.",
        expects={(2, 21): Function("(result=...)")},
    ),
    Dependency(
        "ansible._internal._task:UnifiedTaskResult.from_module_result_dict",
        why="It is preloaded for the same reason as the last.",
        expects={(2, 21): Function("(result)")},
    ),
    Dependency(
        "ansible.module_utils._internal._ansiballz._loader:run_module",
        why="From 2.19 on, it starts an accelerated module and reports its exception, as for any other.",
        expects={
            (2, 19): Function(
                "(*, json_params, profile, module_fqn, modlib_path, extensions, init_globals=...)"
            ),
            (2, 22): Function(
                "(*, json_params, profile, module_fqn, modlib_path, extensions, secrets, init_globals=...)"
            ),
        },
    ),
    Dependency(
        "ansible.module_utils.basic:_ANSIBLE_ARGS",
        why="In 2.18, an accelerated module gets its arguments there.",
        expects={(2, 18): Attribute(), (2, 19): None},
    ),
    Dependency(
        "ansible.executor.module_common:_BuiltModule",
        why="From 2.19 on, the call of an accelerated module is handed to the action in one.",
        expects={(2, 19): Attribute()},
    ),
    Dependency(
        "ansible.module_utils.secrets:_secret_masker",
        why="From 2.22 on, it knows which of an accelerated module's arguments the module must mask.",
        expects={(2, 22): Attribute()},
    ),
    Dependency(
        "ansible.plugins.action:ActionBase._compute_environment_string",
        why="It gives the task's `environment`, for an accelerated module.",
        expects=Function("(self, raw_environment_out=...)"),
    ),
    Dependency(
        "ansible.plugins.action:ActionBase._is_pipelining_enabled",
        why="A module that Ansible would write to a file is not accelerated.",
        expects=Function("(self, module_style, wrap_async=...)"),
    ),
    Dependency(
        "_imp:_fix_co_filename",
        why="A packed module is unpacked to a new path each time, and its kept bytecode must name that one.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.modules.package_facts:APT.list_installed",
        why="It lists the names in apt's cache only to pick the installed ones, so it is given no others.",
        expects=Function("(self)"),
    ),
    Dependency(
        "ansible.module_utils.common.locale:get_best_parsable_locale",
        why="The cache that is kept for `apt` is opened in the locale that the module would choose.",
        expects=Function("(module, preferences=..., raise_on_locale=...)"),
    ),
    Dependency(
        "ansible.plugins.connection:ConnectionBase._shell",
        why="It holds the name of a task's temporary folder.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.plugins.connection:ConnectionBase._connect",
        why="The fitout_local plugin calls it before a command, as every connection does.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.module_utils.basic:_PY_MIN",
        why="Modules refuse an older Python than this, so a host that has one gets the runtime's.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.template:trust_as_template",
        why="From 2.19 on, the user's own variables are expanded only if they are marked with it.",
        expects={(2, 19): Function("(value)")},
    ),
    Dependency(
        "ansible.utils.unsafe_proxy:wrap_var",
        why="In 2.18, secrets and text from AWS would be expanded unless they were marked with it.",
        expects={(2, 18): Function("(v)"), (2, 19): None},
    ),
    Dependency(
        "ansible.vars.manager:VariableManager.extra_vars",
        why="The job's variables and secrets are added to this dictionary in place.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.inventory.manager:InventoryManager._inventory",
        why="Hosts, groups and their variables are added through it.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.inventory.manager:InventoryManager._sources",
        why="The first source becomes this instance's `inventory_file`.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.parsing.dataloader:DataLoader._get_file_contents",
        why="An inventory's file is decrypted with it, in memory, before fitout tells what kind it is.",
        expects=Function("(self, file_name)"),
    ),
    *(
        Dependency(
            f"ansible.plugins.inventory:Constructable.{name}",
            why="fitout's plugin for `aws_ec2` files evaluates their expressions with it.",
            expects=Function(f"(self, {entries}, variables, host, strict=...{more})"),
        )
        for name, entries, more in (
            ("_set_composite_vars", "compose", ""),
            ("_add_host_to_composed_groups", "groups", ", fetch_hostvars=..."),
            ("_add_host_to_keyed_groups", "keys", ", fetch_hostvars=..."),
        )
    ),
    Dependency(
        "ansible.plugins.inventory:BaseInventoryPlugin._sanitize_group_name",
        why="That plugin replaces it for a file that asks for the group names of ec2.py.",
        expects=Function("(name)", used_in=("ansible.plugins.inventory",)),
    ),
    Dependency(
        "ansible.plugins.loader:module_utils_loader._get_paths",
        why="A project that replaces any of Ansible's module_utils is not accelerated.",
        expects=Function("(subdirs=...)"),
    ),
    Dependency(
        "ansible.executor.process.worker:WorkerProcess",
        why="Each worker is a fork of the controller. So it inherits every patch, and it can stop the "
        "controller for a reboot by signalling its parent.",
        expects=Subclass("multiprocessing.context.ForkProcess"),
    ),
    Dependency(
        "ansible.executor.task_executor:TaskExecutor._task",
        why="The task decides which connection it gets.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.executor.task_executor:TaskExecutor._play_context",
        why="Actions read the connection's name from it, and must find `local`.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.executor.task_executor:TaskExecutor._connection",
        why="The connection of a loop's previous item is closed.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.plugins.action:ActionBase._task",
        why="The task's arguments and keywords decide how its action is adapted.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.plugins.action:ActionBase._connection",
        why="An action's connection knows which Python the task wants.",
        expects=Attribute(),
    ),
    *(
        Dependency(
            f"ansible.plugins.action.{action}:ActionModule",
            why="This action is recognised by its name.",
            expects=Attribute(),
        )
        for action in ("raw", "reboot", "service", "set_stats")
    ),
    Dependency(
        "ansible.playbook.task:Task._parent",
        why="It leads from an included task to the handler that included it.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.playbook.task:Task._uuid",
        why="A result names its task by it, and a copy of a task keeps it.",
        expects=Attribute(),
    ),
    *(
        Dependency(
            f"ansible.plugins.strategy:StrategyBase.{name}",
            why="A task that is answered without a worker is accounted for as `_queue_task` would do it.",
            expects=Attribute(),
        )
        for name in ("_queued_task_cache", "_blocked_hosts", "_pending_results", "_final_q", "_tqm")
    ),
    *(
        Dependency(
            f"ansible.executor.process.worker:WorkerProcess.{name}",
            why="A worker that begins in the controller is set up, run and ended with these.",
            expects={(2, 21): Attribute()},
        )
        for name in (
            *("_final_q", "_host", "_loader", "_play_context", "_task", "_task_vars"),
            *("_after_fork", "_detach", "_hard_exit", "_run"),
        )
    ),
    *(
        Dependency(
            f"ansible.plugins.strategy:StrategyBase.{name}",
            why="What a task sends from within the controller is received with these.",
            expects={(2, 21): Attribute()},
        )
        for name in ("_convert_wire_task_result_to_host_task_result", "_rpc_queue", "_results")
    ),
    *(
        Dependency(
            target, why="A worker that is forked late uses it as any worker does.", expects=Attribute()
        )
        for target in (
            *("ansible.utils.display:Display._final_q", "ansible.utils.display:Display._lock"),
            *("threading:_shutdown", "atexit:_clear", "atexit:_run_exitfuncs"),
        )
    ),
    *(
        Dependency(
            f"ansible.playbook.block:Block.{name}",
            why="These say whether a keyword can be inherited, and from where.",
            expects={(2, 21): Attribute()},
        )
        for name in ("_finalized", "_squashed", "_parent", "_role", "_play", "_dep_chain")
    ),
    Dependency(
        "ansible.plugins.loader:PluginLoadContext._resolved_fqcn",
        why="A remembered plugin gets its full name from the name that is asked for.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.plugins.loader:PluginLoader._extra_dirs",
        why="What was derived from the plugins is derived again once a role has brought more.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.parsing.dataloader:DataLoader._FILE_CACHE",
        why="A file that a task has loaded in the controller is forgotten, as it would be with its worker.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible._internal._task:TaskContext._record_result",
        why="A replayed item's result is added to its loop's with it.",
        expects={(2, 21): Function("(self, utr)")},
    ),
    Dependency(
        "ansible.executor.play_iterator:PlayIterator._play",
        why="An owed handler belongs to one play.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.parsing.dataloader:DataLoader._vault",
        why="A replayed inline vault gets the password from it, so that the history need not hold that.",
        expects=Attribute(),
    ),
    Dependency(
        "ansible.plugins.become:BecomeBase._build_success_command",
        why="Like every become plugin, fitout_runuser quotes the task's command with it.",
        expects=Function("(self, cmd, shell, noexe=...)"),
    ),
    Dependency(
        "ansible.plugins.callback:CallbackBase._get_diff",
        why="A check reports each diff as Ansible would print it.",
        expects=Function("(self, difflist)"),
    ),
    *(
        Dependency(
            f"ansible.executor.task_result:TaskResult.{name}",
            why="In 2.18, a callback has no public way to read a result.",
            expects={(2, 18): Attribute(), (2, 19): None},
        )
        for name in ("_task", "_result")
    ),
]


def entries() -> list[Dependency]:
    """Every entry of this file, in order."""
    return [*(each for each in globals().values() if isinstance(each, Dependency)), *READ_ONLY]
