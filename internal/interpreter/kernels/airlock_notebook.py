"""What code written for a notebook expects: `!` lines, the common magics, and IPython.display."""

from __future__ import annotations

import builtins
import contextlib
import io
import os
import re
import shlex
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace

HERE = "__import__('airlock_notebook')"
SHELL = "/bin/bash" if os.path.exists("/bin/bash") else None
SPECIAL_LINE = re.compile(r"(\s*(?:[\w.,\s]+=\s*)?)([!%])(?!=)(.*)")
ALIASES = ("ls", "cat", "cp", "mv", "rm", "mkdir", "rmdir")
PACKAGES = ("IPython", "IPython.core")
IGNORED = ("config", "load_ext", "reload_ext", "autoreload")

namespace = vars(sys.modules["__main__"])
# The kernel sets this. It runs a cell's text, and returns its last expression's value.
run_cell: Callable[[str], object] = eval


class UsageError(Exception):
    pass


def expand(command: str) -> str:
    """Fill in {expression} and $name. What Python does not know is left to the shell."""
    scope = {**namespace, **sys._getframe(2).f_locals}

    def fill(match: re.Match[str]) -> str:
        if match.group(2):
            return str(scope.get(match.group(2), match.group()))
        try:
            return str(eval(match.group(1), scope))
        except Exception:
            return match.group()

    return re.sub(r"(?<!\$)\{([^{}]+)\}|\$(\w+)", fill, command)


def shell(command: str, capture: bool = False) -> list[str] | None:
    if capture:
        return subprocess.run(expand(command), shell=True, executable=SHELL, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    sys.stdout.flush()
    namespace["_exit_code"] = subprocess.run(expand(command), shell=True, executable=SHELL).returncode
    return None


def timed(code: str) -> object:
    started = time.perf_counter()
    value = run_cell(code)
    print(f"Wall time: {time.perf_counter() - started:.3g} s")
    return value


def time_repeatedly(code: str) -> None:
    import timeit

    loops, seconds = timeit.Timer(re.sub(r"^(\s*-[nr]\s*\d+)*\s*", "", code), globals=namespace).autorange()
    print(f"{seconds / loops:.3g} s per loop ({loops} loops)")


def run_file(path: str, *arguments: str) -> None:
    import runpy

    argv, sys.argv = sys.argv, [path, *arguments]
    try:
        namespace.update((name, value) for name, value in runpy.run_path(path, run_name="__main__").items() if not name.startswith("__"))
    finally:
        sys.argv = argv


def line_magic(name: str, rest: str) -> object:
    if name == "time":
        return timed(rest)
    if name == "pwd":
        return os.getcwd()
    if name == "timeit":
        time_repeatedly(rest)
    elif name == "env":
        variable, *value = re.split(r"\s*=\s*|\s+", expand(rest), maxsplit=1)
        if not value:
            return os.environ[variable] if variable else dict(os.environ)
        os.environ[variable] = value[0]
    elif name == "cd":
        os.chdir(os.path.expanduser(expand(rest).strip("'\"") or "~"))
    elif name == "pip":
        shell(f"{shlex.quote(sys.executable)} -m pip {rest}")
    elif name == "run" and rest:
        run_file(*shlex.split(expand(rest)))
    elif name == "matplotlib":
        if "matplotlib" in sys.modules:
            __import__("matplotlib.pyplot").pyplot.switch_backend(sys.modules["airlock_extras"].BACKEND)
    elif name in ALIASES:
        shell(f"{name} {rest}")
    elif name not in IGNORED:
        raise UsageError(f"the interpreter has no magic %{name}; use plain Python, or ! and a command")
    return None


def cell_magic(name: str, rest: str, body: str) -> object:
    if name == "time":
        return timed(body)
    if name == "timeit":
        time_repeatedly(body)
    elif name in ("bash", "sh"):
        subprocess.run(body, shell=True, executable=SHELL, check=True)
    elif name == "writefile" and rest:
        *options, path = shlex.split(expand(rest))
        path = os.path.expanduser(path)
        print("Appending to" if options else "Overwriting" if os.path.exists(path) else "Writing", path)
        with open(path, "a" if options else "w", encoding="utf-8") as file:
            file.write(body if body.endswith("\n") else body + "\n")
    elif name == "capture":
        stdout, stderr = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            run_cell(body)
        if rest:
            namespace[rest] = SimpleNamespace(stdout=stdout.getvalue(), stderr=stderr.getvalue())
    else:
        raise UsageError(f"the interpreter has no magic %%{name}; use plain Python, or ! and a command")
    return None


def is_inside_statement(before: list[str]) -> bool:
    """Tell whether the line after these continues a string or a bracket."""
    import tokenize

    try:
        list(tokenize.generate_tokens(io.StringIO("".join(line + "\n" for line in before)).readline))
    except (tokenize.TokenError, SyntaxError):
        return True
    return False


def translate(source: str) -> str:
    """Give Python for a cell that is not Python as it stands."""
    first, _, body = source.lstrip().partition("\n")
    if first.startswith("%%"):
        name, _, rest = first[2:].strip().partition(" ")
        return f"{HERE}.cell_magic({name!r}, {rest.strip()!r}, {body!r})"
    python: list[str] = []
    statement = 0  # where the latest known one starts
    lines = iter(textwrap.dedent(source.replace("\r\n", "\n")).split("\n"))
    for line in lines:
        match = SPECIAL_LINE.fullmatch(line)
        if match and not is_inside_statement([text.lstrip() for text in python[statement:]]):
            start, sign, command = match.groups()
            while command.endswith("\\"):
                command = command[:-1] + next(lines, "")
            name, _, rest = command.strip().partition(" ")
            call = f"shell({command!r}, {'=' in start})" if sign == "!" else f"line_magic({name!r}, {rest.strip()!r})"
            line, statement = f"{start}{HERE}.{call}", len(python)
        python.append(line)
    return "\n".join(python)


def display_class(name: str, media_type: str) -> type:
    def initialize(self: SimpleNamespace, data: object = None, url: str | None = None, filename: str | None = None, **_: object) -> None:
        if name in ("Image", "SVG") and isinstance(data, (str, os.PathLike)) and os.path.isfile(data):
            filename = os.fspath(data)
        if filename:
            with open(filename, "rb") as file:
                data = file.read() if name == "Image" else file.read().decode()
        self.data = f"$\\displaystyle {data}$" if name == "Math" else data

    def bundle(self: SimpleNamespace, **_: object) -> dict[str, object]:
        is_jpeg = isinstance(self.data, bytes) and self.data.startswith(b"\xff\xd8")
        return {"image/jpeg" if is_jpeg else media_type: self.data, "text/plain": f"<IPython.core.display.{name} object>"}

    return type(name, (), {"__init__": initialize, "_repr_mimebundle_": bundle})


def fill_stand_in(module: ModuleType) -> None:
    """Make a module of IPython, for an image that lacks it. Libraries that ask find no notebook."""
    if module.__name__ == "IPython":
        vars(module).update(get_ipython=lambda: None, version_info=(9, 0, 0, ""), __version__="9.0.0")
        __import__("IPython.display")
    if "display" not in module.__name__:
        return
    media_types = {"HTML": "text/html", "Markdown": "text/markdown", "Latex": "text/latex", "Math": "text/latex", "SVG": "image/svg+xml"}
    media_types.update(Image="image/png", JSON="application/json", Javascript="application/javascript")
    vars(module).update({name: display_class(name, media_type) for name, media_type in media_types.items()})
    vars(module).update(display=vars(builtins)["display"], clear_output=lambda wait=False: None)


def adapt(module: ModuleType) -> None:
    """Have a library show things as results."""
    display = vars(builtins)["display"]
    if module.__name__ != "PIL.Image":
        vars(module)["display"] = display
        return
    save = module.Image.save

    def save_and_show(image: object, fp: object, *arguments: object, **options: object) -> None:
        save(image, fp, *arguments, **options)
        if isinstance(fp, str):
            display(image)

    module.Image.show = lambda image, title=None: display(image)
    if os.environ.get("E2B_SANDBOX"):  # its applications count on this for savefig
        module.Image.save = save_and_show


class Loader:
    def __init__(self, *steps: Callable[[ModuleType], None]) -> None:
        self.steps = steps

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for step in self.steps:
            step(module)


def find_spec(name: str, path: list[str] | None) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, path)
    if spec and spec.loader and name not in PACKAGES:
        spec.loader = Loader(spec.loader.exec_module, adapt)  # type: ignore[assignment]
    # Only cells get the stand-in: a library that finds IPython goes on to use more of it.
    if not spec and name.startswith("IPython") and imported_by_cell():
        return ModuleSpec(name, Loader(fill_stand_in), is_package=name in PACKAGES)  # type: ignore[arg-type]
    return spec


def imported_by_cell() -> bool:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(("<airlock>", "<frozen")):
        frame = frame.f_back
    return frame.f_code.co_filename.startswith("<cell")
