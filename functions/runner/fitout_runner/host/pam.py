"""What PAM would give a login over SSH, read from its files. Opening a real session would leave traces."""

import pwd
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# pam_env applies these rules before it reads any other file.
RULES_FILE = "/etc/security/pam_env.conf"
# A later file wins. Red Hat's family keeps the locale in the first, and Debian's in the last.
ENVIRONMENT_FILES = ("/etc/locale.conf", "/etc/environment", "/etc/default/locale")
SERVICES = Path("/etc/pam.d")
# This is what sshd has from systemd, and so what a login has where pam_umask is not in use.
DEFAULT_UMASK = 0o022
QUOTES = ("'", '"')

_ASSIGNMENT = re.compile(r"(?:export )?(\w+)(?:=(.*))?", re.ASCII | re.DOTALL)
_RULE_OPTION = re.compile(r'(DEFAULT|OVERRIDE)=(?:"([^"]*)"|(\S*))')
_REFERENCE = re.compile(r"\\([$@])|([$@])\{([^}]*)\}")
_NOT_A_COMMENT = re.compile(r"^[^#\n].*", re.MULTILINE)
_INCLUDE = re.compile(r"(?:@include|-?session\s+(?:include|substack))\s+(\S+)")


def environment(start: dict[str, str], user: pwd.struct_passwd) -> dict[str, str]:
    """Returns `start` with pam_env's changes. Unlike a shell, pam_env expands nothing in /etc/environment."""
    env = dict(start)
    for name, value in (*_rules(env, user), *_assignments()):
        if value is None:
            env.pop(name, None)
        else:
            env[name] = value
    return env


def _rules(start: dict[str, str], user: pwd.struct_passwd) -> Iterator[tuple[str, str | None]]:
    known = dict(start)
    items = {"HOME": user.pw_dir, "SHELL": user.pw_shell, "PAM_USER": user.pw_name}

    def expand(found: re.Match[str]) -> str:
        return found[1] or (known if found[2] == "$" else items).get(found[3], "")

    for line in _lines(RULES_FILE):
        name = line.split()[0]
        if "=" in name:
            # pam_env's manual has no such line, but one that stands alone does set the variable.
            if (found := _ASSIGNMENT.fullmatch(name)) and line.strip() == name:
                known[found[1]] = found[2]
                yield found[1], found[2]
            continue
        options = {each[1]: each[2] or each[3] for each in _RULE_OPTION.finditer(line)}
        if not any(options.values()) and '=""' not in line:
            known.pop(name, None)
            yield name, None
            continue
        override, default = (
            _REFERENCE.sub(expand, options.get(key) or "") for key in ("OVERRIDE", "DEFAULT")
        )
        known[name] = override or default
        yield name, known[name]


def _assignments() -> Iterator[tuple[str, str | None]]:
    for file in ENVIRONMENT_FILES:
        for found in filter(None, map(_ASSIGNMENT.fullmatch, _lines(file))):
            value = found[2]
            if value and value.startswith(QUOTES):
                value = value[1:-1] if value.endswith(QUOTES) else value[1:]
            yield found[1], value


def umask() -> int:
    """Hardening roles set this in login.defs, which counts only where sshd's session has pam_umask."""
    service = "sshd" if (SERVICES / "sshd").exists() else "other"
    call = next((line for line in _session(service, set()) if "pam_umask.so" in line), None)
    if call is None:
        return DEFAULT_UMASK
    settings = (re.match(r"UMASK\s+([0-7]+)", line) for line in _lines("/etc/login.defs"))
    found = re.search(r"\bumask=([0-7]+)", call) or next(filter(None, settings), None)
    return int(found[1], 8) if found else DEFAULT_UMASK


def _session(service: str, seen: set[str]) -> Iterator[str]:
    seen.add(service)
    for line in _lines(SERVICES / service):
        if not (included := _INCLUDE.match(line)):
            yield line
        elif included[1] not in seen:
            yield from _session(included[1], seen)


def _lines(file: str | Path) -> Iterator[str]:
    """For PAM a `#` starts a comment even between quotes, and a backslash at the end joins two lines."""
    text = ""
    with suppress(OSError):
        text = Path(file).read_bytes().decode(errors="surrogateescape")
    begun = ""
    for whole in _NOT_A_COMMENT.findall(text):
        line, comment, _ = whole.partition("\0")[0].partition("#")
        if not line.strip():
            continue
        if not comment and line.rstrip(" \t").endswith("\\"):
            begun += line.rstrip(" \t")[:-1]
        else:
            yield (begun + line).lstrip(" \t")
            begun = ""
