"""What the Python kernel loads on demand: rich results, tracebacks and await.

The module is also the matplotlib backend, which turns figures into results.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Callable, Coroutine
    from types import ModuleType

BACKEND = "module://airlock_extras"
MAX_DATA_CELLS = 100_000
REPRESENTATIONS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_pdf_": "application/pdf",
    "_repr_latex_": "text/latex",
    "_repr_json_": "application/json",
    "_repr_javascript_": "application/javascript",
}


def is_a(value: object, module: str, name: str) -> bool:
    """Check a type without importing its library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def encode(media_type: str, content: object) -> str:
    if isinstance(content, bytes):
        import binascii

        return content.decode() if media_type.endswith("xml") else binascii.b2a_base64(content, newline=False).decode()
    if isinstance(content, str) and not media_type.endswith("json"):
        return content
    import json

    return json.dumps(content, allow_nan=False, default=lambda other: getattr(other, "tolist", other.__str__)())


def png(figure: object) -> bytes:
    import io

    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")  # type: ignore[attr-defined]
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close(figure)  # or the end of the run would show it again
    return image.getvalue()


def columns(frame: object) -> object:
    import json
    import math

    def cell(written: object, exact: object) -> object:
        """Undo the rounding of to_json, which keeps few digits of a small number."""
        return exact if isinstance(exact, float) and math.isfinite(exact) else written

    table = json.loads(frame.to_json(orient="split", date_format="iso", double_precision=15))  # type: ignore[attr-defined]
    rows = [list(map(cell, *pair)) for pair in zip(table["data"], frame.itertuples(index=False, name=None))]  # type: ignore[attr-defined]
    return {str(name): [row[i] for row in rows] for i, name in enumerate(table["columns"])}


class Extras:
    def __init__(self, show: Callable[[object], None], load: Callable[[str], ModuleType], cells: dict[str, str]) -> None:
        self.show = show
        self.load = load
        self.cells = cells
        self.remembered = 0
        self.loop: AbstractEventLoop | None = None
        globals()["show"] = lambda *_, **__: self.show_figures()  # pyplot.show

    def before_import(self, name: str) -> None:
        if name == "inspect":
            __import__("linecache")
            self.remember_cells()
        else:
            globals()["FigureCanvas"] = __import__("matplotlib.backends.backend_agg", fromlist=["_"]).FigureCanvasAgg
            settings = sys.modules["matplotlib"].rcParams
            chosen = dict.get(settings, "backend")
            if "MPLBACKEND" not in os.environ and (not isinstance(chosen, str) or chosen == "TkAgg"):
                settings["backend"] = BACKEND

    def remember_cells(self) -> None:
        """Let tracebacks and inspect find the source of each cell."""
        if "linecache" in sys.modules:
            while self.remembered < len(self.cells):
                self.remembered += 1
                name = f"<cell {self.remembered}>"
                source = self.cells[name]
                sys.modules["linecache"].cache[name] = (len(source), None, (source + "\n").splitlines(True), name)

    def take_figures(self) -> list[object]:
        """Close the open figures, and return those that are not blank."""
        pyplot = sys.modules.get("matplotlib.pyplot")
        if not pyplot or dict.get(pyplot.rcParams, "backend") != BACKEND:
            return []
        figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
        pyplot.close("all")
        return [figure for figure in figures if figure.axes or figure.images or figure.texts]

    def show_figures(self) -> None:
        for figure in self.take_figures():
            self.show(figure)

    def formats(self, value: object) -> dict[str, str]:
        formats = {"text/plain": repr(value)}
        if isinstance(value, type):
            return formats

        def offer(media_type: str, render: Callable[[], object]) -> None:
            try:
                content = render()
                if isinstance(content, tuple):  # with metadata
                    content = content[0]
                if content is not None:
                    formats[media_type] = encode(media_type, content)
            except Exception:
                pass  # a value need not have every form that its type offers

        if is_a(value, "matplotlib.figure", "Figure"):
            formats["image/png"] = encode("image/png", png(value))
            offer("application/vnd.airlock.chart+json", lambda: self.load("airlock_charts").describe(value))
            return formats
        if isinstance(value, (dict, list)):
            offer("application/json", lambda: value)
        if is_a(value, "pandas", "DataFrame") and getattr(value, "size", 0) <= MAX_DATA_CELLS:
            offer("application/vnd.airlock.columns+json", lambda: columns(value))
        for method, media_type in REPRESENTATIONS.items():
            if hasattr(type(value), method):
                offer(media_type, getattr(value, method))
        if hasattr(type(value), "_repr_mimebundle_"):
            bundle = value._repr_mimebundle_(include=None, exclude=None)  # type: ignore[attr-defined]
            for media_type, content in ((bundle[0] if isinstance(bundle, tuple) else bundle) or {}).items():
                offer(media_type, lambda: content)  # noqa: B023 - it is called at once
        return formats

    def describe(self, error: BaseException) -> dict[str, str]:
        import traceback

        self.remember_cells()
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if frame.filename != "<airlock>"]
        try:
            value = str(error)
        except Exception:
            value = "<unprintable>"
        return {"name": type(error).__name__, "value": value, "traceback": "".join(report.format())}

    def wait(self, coroutine: Coroutine[object, object, object]) -> object:
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()
