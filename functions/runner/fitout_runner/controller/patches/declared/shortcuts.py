"""What is changed only to save the controller time."""

from fitout_runner.controller.patches.targets import Attribute, Dependency, Function, Patch, Subclass

_STRATEGY = "ansible.plugins.strategy"
_STRATEGIES = ("ansible.plugins.strategy.linear", "ansible.plugins.strategy.free")
_LOADER = "ansible.plugins.loader"
_TEMPLATING = "ansible._internal._templating"
_LAZY = f"{_TEMPLATING}._lazy_containers"
_VARIABLES = "ansible.vars.manager"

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
