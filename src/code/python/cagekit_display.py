"""Gives values the rich forms that Jupyter shows, and makes libraries behave as they do there."""

from __future__ import annotations

import ast
import builtins
import io
import sys
import types

# Importing `typing` for this would slow every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

    # The forms of one value, by MIME type.
    Bundle = dict[str, str | bytes]

# The methods with which IPython asks a value for each form.
FORMATTERS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_json_": "application/json",
}
BINARY_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
IPYTHON_MODULES = ("IPython.display", "IPython.core.display", "IPython.core.display_functions")

send_result: Callable[[Bundle], None]
# The last picture that the running cell has shown of each figure, by the figure's id.
shown_figures: dict[int, str | bytes] = {}


def install(send: Callable[[Bundle], None]) -> None:
    global send_result
    send_result = send
    builtins.__dict__["display"] = display
    sys.meta_path.insert(0, AfterImport)


def display(*values: Any, raw: bool = False, **_options: object) -> None:
    """Adds each value to the cell's results. With `raw`, each maps MIME types to data."""
    for value in values:
        if raw:
            send_result({kind: to_wire(kind, data) for kind, data in value.items()})
        else:
            send_result(forms_of(value, repr(value)))


def forms_of(value: object, text: str) -> Bundle:
    bundle: Bundle = {"text/plain": text}
    if is_figure(value):
        if not is_empty(value):
            bundle["image/png"] = shown_figures[id(value)] = draw(value)
        return bundle

    # A class has its instances' methods, and a mock claims to have any, so the type is asked.
    if hasattr(type(value), "_repr_mimebundle_"):
        add_forms(bundle, value, "_repr_mimebundle_", None)
    for method, mime_type in FORMATTERS.items():
        is_second_picture = mime_type == "image/jpeg" and "image/png" in bundle
        if hasattr(type(value), method) and mime_type not in bundle and not is_second_picture:
            add_forms(bundle, value, method, mime_type)
    return bundle


def add_forms(bundle: Bundle, value: object, method: str, mime_type: str | None) -> None:
    try:
        options = {} if mime_type else {"include": None, "exclude": None}
        answer = getattr(value, method)(**options)
        # A method may return its data together with metadata.
        if isinstance(answer, tuple):
            answer = answer[0]
        forms = {mime_type: answer} if mime_type else answer or {}
        for kind, data in forms.items():
            if data is not None:
                bundle[kind] = to_wire(kind, data)
    except NotImplementedError:
        pass
    except Exception as error:
        print(f"{type(value).__name__}.{method} failed: {error!r}", file=sys.stderr)


def to_wire(mime_type: str, data: Any) -> str | bytes:
    if mime_type == "application/json" or mime_type.endswith("+json"):
        import json

        # JSON has no NaN or Infinity, so they become null.
        plain = json.loads(json.dumps(data, default=str), parse_constant=lambda _: None)
        return json.dumps(plain, ensure_ascii=False)
    if mime_type in BINARY_TYPES and isinstance(data, str):
        import binascii

        return binascii.a2b_base64(data)
    return bytes(data) if isinstance(data, (bytes, bytearray, memoryview)) else str(data)


def is_figure(value: object) -> bool:
    figure_class = getattr(sys.modules.get("matplotlib.figure"), "Figure", None)
    return figure_class is not None and isinstance(value, figure_class)


def is_empty(figure: Any) -> bool:
    # Every figure has its background.
    return len(figure.get_children()) <= 1


def draw(figure: Any) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    return image.getvalue()


def show_open_figures(*_arguments: object, **_options: object) -> None:
    """Shows and closes pyplot's figures, except those that are empty or have just been shown."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    try:
        if pyplot is None:
            return
        figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
        pyplot.close("all")
        for figure in figures:
            if not is_empty(figure):
                png = draw(figure)
                if png != shown_figures.get(id(figure)):
                    send_result({"text/plain": repr(figure), "image/png": png})
    finally:
        shown_figures.clear()


def prepare_pyplot(pyplot: Any) -> None:
    pyplot.show = show_open_figures
    pyplot.Figure.show = lambda figure, *_arguments, **_options: display(figure)


def prepare_pandas(pandas: Any) -> None:
    # Outside Jupyter, pandas drops the columns that do not fit in a terminal.
    pandas.set_option("display.max_columns", 20)


def prepare_pil(image_module: Any) -> None:
    image_module.Image.show = lambda image, *_arguments, **_options: display(image)


def prepare_ipython(module: Any) -> None:
    module.display = display
    module.clear_output = clear_output


PREPARATIONS = {
    "matplotlib.pyplot": prepare_pyplot,
    "pandas": prepare_pandas,
    "PIL.Image": prepare_pil,
    **dict.fromkeys(IPYTHON_MODULES, prepare_ipython),
}


class AfterImport:
    """An import hook that prepares each module in `PREPARATIONS`, once it has been loaded."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in PREPARATIONS:
            return None
        finders = [finder for finder in sys.meta_path if finder is not AfterImport]
        specs = (finder.find_spec(name, path, target) for finder in finders)
        spec = next((found for found in specs if found is not None), None)
        if spec is None or not hasattr(spec.loader, "exec_module"):
            return spec
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_prepare(module: types.ModuleType) -> None:
            load(module)
            # A file in the workspace may have the library's name, and none of its functions.
            if module.__name__ == name:
                try:  # noqa: SIM105
                    PREPARATIONS[name](module)
                except AttributeError:
                    pass

        loader.exec_module = load_and_prepare
        return spec


def clear_output(wait: bool = False) -> None:
    """Does nothing, because a cell's results have already been sent."""


class Content:
    """Stands in for the classes of `IPython.display`, where IPython is not installed."""

    mime_type = "text/plain"

    def __init__(
        self, data: Any = None, *, filename: str | None = None, **_options: object
    ) -> None:
        import os

        if filename is None and isinstance(data, (str, os.PathLike)) and os.path.isfile(data):
            filename = os.fspath(data)
        if filename is not None:
            with open(filename, "rb") as file:
                data = file.read()
        if data is None:
            raise ValueError(f"{type(self).__name__} needs data or a filename")
        self.data = data

    def __repr__(self) -> str:
        return f"<IPython.display.{type(self).__name__} object>"

    def _repr_mimebundle_(self, **_options: object) -> dict[str, object]:
        return {self.mime_type: self.data}


class HTML(Content):
    mime_type = "text/html"


class Markdown(Content):
    mime_type = "text/markdown"


class Latex(Content):
    mime_type = "text/latex"


class SVG(Content):
    mime_type = "image/svg+xml"


class JSON(Content):
    def _repr_mimebundle_(self, **_options: object) -> dict[str, object]:
        import json

        is_text = isinstance(self.data, (str, bytes))
        return {"application/json": json.loads(self.data) if is_text else self.data}


class Image(Content):
    def _repr_mimebundle_(self, **_options: object) -> dict[str, object]:
        if isinstance(self.data, str):
            raise FileNotFoundError(self.data)
        signatures = {b"\xff\xd8\xff": "image/jpeg", b"GIF": "image/gif", b"RIF": "image/webp"}
        return {signatures.get(bytes(self.data[:3]), "image/png"): self.data}


def provide_ipython(cell: ast.Module) -> None:
    """Points a cell's `from IPython.display import ...` here, if IPython is not installed.

    A stand-in under IPython's own name would make libraries believe that they run in it.
    """
    from importlib.util import find_spec

    if "IPython" in sys.modules or find_spec("IPython") is not None:
        return
    stand_in = types.ModuleType("cagekit_ipython_display")
    for item in (display, clear_output, HTML, Markdown, Latex, SVG, JSON, Image):
        setattr(stand_in, item.__name__, item)
    sys.modules[stand_in.__name__] = stand_in
    for node in ast.walk(cell):
        if isinstance(node, ast.ImportFrom) and node.module in IPYTHON_MODULES:
            node.module = stand_in.__name__
