"""What the acceleration of modules changes in Ansible, and the private things that it reads there."""

from fitout_runner.controller.patches.targets import Attribute, Dependency, Function, Patch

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

READ_ONLY = [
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
]
