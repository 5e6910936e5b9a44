"""The Python kernel; protocol.go describes what it speaks.

It starts with built-in modules only, which is most of its speed. Whatever a plain
run does not need is in other modules, whose sources are the first fields of input.
"""

from __future__ import annotations

import _ast
import _signal  # type: ignore[import-not-found]
import _thread
import builtins
import os
import sys
from _json import encode_basestring_ascii as quote

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType

    import airlock_extras

PAYLOAD = 4000
COROUTINE = 0x80
TOP_LEVEL_AWAIT = 0x2000
Module = type(sys)


def read_fields(early: bytes, fd: int) -> Iterator[bytes]:
    """Yield the fields of the input, and exit at its end."""
    parts: list[bytes] = []
    chunk = early
    while True:
        *ends, rest = chunk.split(b"\0")
        for end in ends:
            yield b"".join([*parts, end])
            parts = []
        parts.append(rest)
        chunk = os.read(fd, 1 << 16)
        if not chunk:
            os._exit(0)


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            if stream:
                stream.flush()
        except (OSError, ValueError, AttributeError):
            pass  # the code closed or replaced it


def is_silenced(source: str, statement: _ast.stmt) -> bool:
    """Tell whether a semicolon follows a statement."""
    line = source.encode().splitlines()[(statement.end_lineno or 0) - 1]
    return line[statement.end_col_offset :].lstrip().startswith(b";")


def put_standard_library_first() -> None:
    """Keep a file such as token.py in the working directory from breaking tracebacks. It still comes before packages."""
    if "" in sys.path:
        sys.path.remove("")
        library = [i for i, path in enumerate(sys.path) if path.endswith("lib-dynload")]  # its last part
        sys.path.insert(library[-1] + 1 if library else len(sys.path), "")


class Kernel:
    def __init__(self) -> None:
        # The code gets an empty stdin, and may do as it likes with its other streams.
        early = sys.stdin.buffer.read1(1 << 20)  # type: ignore[union-attr]
        self.fields = read_fields(early, os.dup(0))
        self.streams = (os.dup(1), os.dup(2))
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True, write_through=False)  # type: ignore[union-attr]

        self.sources = {name: next(self.fields) for name in ("airlock_extras", "airlock_charts", "airlock_notebook")}
        self.loaded: airlock_extras.Extras | None = None
        self.pid = os.getpid()
        self.sending = _thread.allocate_lock()
        self.mark = b""
        self.running = False
        self.interrupted = False
        self.cells: dict[str, str] = {}
        self.kernel_module = sys.modules["__main__"]  # keeps this file's globals alive
        sys.modules["__main__"] = Module("__main__")
        self.namespace = vars(sys.modules["__main__"])
        self.namespace["__builtins__"] = builtins
        vars(builtins)["display"] = self.display
        sys.meta_path.insert(0, self)
        _signal.signal(_signal.SIGINT, self.interrupt)

    def load(self, name: str) -> ModuleType:
        if name not in sys.modules:
            module = Module(name)
            exec(compile(self.sources[name], "<airlock>", "exec"), vars(module))
            sys.modules[name] = module
        return sys.modules[name]

    def extras(self) -> airlock_extras.Extras:
        if self.loaded is None:
            self.loaded = self.load("airlock_extras").Extras(self.show, self.load, self.cells)
        return self.loaded

    def notebook(self) -> ModuleType:
        module = self.load("airlock_notebook")
        vars(module)["run_cell"] = self.run_cell
        return module

    def find_spec(self, name: str, path: object = None, *_: object) -> ModuleSpec | None:
        """Notice imports that call for the other modules."""
        if name in ("matplotlib.pyplot", "inspect"):
            self.extras().before_import(name)
        if name in ("IPython", "IPython.core", "IPython.core.display", "IPython.core.display_functions", "IPython.display", "PIL.Image"):
            return self.notebook().find_spec(name, path)  # type: ignore[no-any-return]
        return None

    def interrupt(self, *_: object) -> None:
        self.interrupted = True
        if self.running:
            raise KeyboardInterrupt

    def tell_both(self, record: bytes) -> None:
        flush()
        for fd in self.streams:
            os.write(fd, self.mark + record + b"\n")

    def send(self, event: str) -> None:
        if not self.mark or os.getpid() != self.pid:
            return
        data = event.encode()
        flush()
        with self.sending:
            for start in range(0, len(data), PAYLOAD):
                kind = b"+" if start else b"["
                os.write(self.streams[0], self.mark + kind + data[start : start + PAYLOAD] + b"\n")
            os.write(self.streams[0], self.mark + b"=\n")

    def send_object(self, prefix: str, fields: dict[str, str], suffix: str) -> None:
        self.send(prefix + ",".join(quote(key) + ":" + quote(value) for key, value in fields.items()) + suffix)

    def show(self, value: object, main: bool = False) -> None:
        plain = type(value) in (int, float, bool, str, bytes)
        formats = {"text/plain": repr(value)} if plain else self.extras().formats(value)
        self.send_object('{"result":{"main":' + str(main).lower() + ',"formats":{', formats, "}}}")

    def display(self, *values: object, raw: bool = False, **_: object) -> None:
        """Add each value to the run's results. A raw one maps media types to contents."""
        for value in values:
            self.show(type("Raw", (), {"_repr_mimebundle_": lambda _, bundle=value, **__: bundle})() if raw else value)

    def evaluate(self, code: CodeType) -> object:
        value = eval(code, self.namespace)
        return self.extras().wait(value) if code.co_flags & COROUTINE else value

    def run_cell(self, source: str) -> object:
        name = f"<cell {len(self.cells)}>"
        flags = TOP_LEVEL_AWAIT | _ast.PyCF_ONLY_AST
        try:
            tree = compile(source, name, "exec", flags, dont_inherit=True)
        except SyntaxError:
            tree = None
        if tree is None:
            source = self.notebook().translate(source)
            tree = compile(source, name, "exec", flags, dont_inherit=True)
        last = None
        if tree.body and isinstance(tree.body[-1], _ast.Expr) and not is_silenced(source, tree.body[-1]):
            last = compile(_ast.Expression(tree.body.pop().value), name, "eval", TOP_LEVEL_AWAIT, dont_inherit=True)
        self.evaluate(compile(tree, name, "exec", TOP_LEVEL_AWAIT, dont_inherit=True))
        return self.evaluate(last) if last else None

    def execute(self, source: str) -> None:
        try:
            value = self.run_cell(source)
            if value is not None:
                self.namespace["_"] = value
                self.show(value, main=True)
        finally:  # the next run must not draw on this one's figures
            for figure in self.loaded.take_figures() if self.loaded else ():
                if not self.interrupted:
                    self.show(figure)

    def run(self, source: str) -> None:
        self.cells[f"<cell {len(self.cells) + 1}>"] = source
        if self.loaded:
            self.loaded.remember_cells()
        try:
            try:
                self.running = True
                if self.interrupted:
                    raise KeyboardInterrupt
                self.execute(source)
            finally:
                self.running = False
        except BaseException as error:
            self.send_object('{"error":{', self.extras().describe(error), "}}")
        if os.getpid() != self.pid:  # the code forked, and this is the child
            flush()
            os._exit(0)

    def serve(self) -> None:
        for mark in self.fields:
            env = dict(next(self.fields).split(b"=", 1) for _ in range(int(next(self.fields))))
            source = next(self.fields).decode(errors="replace")
            before = {name: os.environb.get(name) for name in env}
            os.environb.update(env)
            self.mark, self.interrupted = mark, False
            self.tell_both(b"B%d" % (len(self.cells) + bool(source)))
            if source:
                self.run(source)
            for name, value in before.items():
                if value is None:
                    os.environb.pop(name, None)
                else:
                    os.environb[name] = value
            self.tell_both(b"E")
            self.mark = b""


put_standard_library_first()
Kernel().serve()
