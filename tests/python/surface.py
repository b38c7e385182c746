"""Lists what users' programs can rely on in the Python package and on the command line, one fact to a line.

`python surface.py OPMETER_BINARY` prints the list, which is how a release's `surface.txt` is made.
"""

import inspect
import re
import subprocess
import sys
import typing

import opmeter
import opmeter.ort
import opmeter.tvm
from opmeter.tvm import _profiling

COMMANDS = ["run", "list", "doctor", "report", "diff", "plugin new", "plugin check"]


def of_function(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        default = "required" if parameter.default is parameter.empty else f"default {parameter.default!r}"
        if parameter.kind == parameter.VAR_KEYWORD:
            for keywords in typing.get_args(parameter.annotation):
                yield from (f"{name} takes keyword {key}, default None" for key in keywords.__optional_keys__)
        elif parameter.kind == parameter.VAR_POSITIONAL:
            yield f"{name} takes any number of arguments from place {place}"
        else:
            if parameter.kind != parameter.KEYWORD_ONLY:
                yield f"{name} takes an argument at place {place}, {default}"
            if parameter.kind != parameter.POSITIONAL_ONLY and parameter.name != "self":
                yield f"{name} takes keyword {parameter.name}, {default}"


def of_class(name, kind):
    yield from (f"{name}.{field} is a field" for field in getattr(kind, "__dataclass_fields__", ()) if field[0] != "_")
    for member, value in inspect.getmembers(kind):
        if member[0] == "_" and member not in ("__enter__", "__exit__", "_repr_html_"):
            continue
        if isinstance(value, property):
            yield f"{name}.{member} is a property"
        elif inspect.isfunction(value) or inspect.ismethod(value):
            yield f"{name}.{member} is a method"
            yield from of_function(f"{name}.{member}", value)


def of_python():
    modules = {it.__name__: it for it in (opmeter, opmeter.ort, opmeter.tvm)} | {"tvm.runtime.profiling": _profiling}
    for prefix, module in modules.items():
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{prefix}.{name} exists"
            yield from (of_class if inspect.isclass(value) else of_function)(f"{prefix}.{name}", value)


def of_flags(name, *command):
    text = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True).stdout
    for spellings in re.findall(r"^ {2,6}(-\S.*?)(?:  |$)", text, re.M):
        for flag, value in re.findall(r"(?<![\w,])(--?[a-z][\w-]*)(\[?[ =][<A-Z{])?", spellings):
            yield f"{name} has {flag}"
            if value and flag.startswith("--"):
                yield f"{name} {flag} takes a value"


def facts(binary):
    found = {*of_python(), *of_flags("python -m opmeter", sys.executable, "-m", "opmeter")}
    for command in COMMANDS:
        found.update(of_flags(f"opmeter {command}", binary, *command.split()))
    return found


if __name__ == "__main__":
    print("\n".join(sorted(facts(sys.argv[1]))))
