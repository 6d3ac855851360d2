"""Renders the operator's Jinja templates in a sandbox: whole, or not at all."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

import jinja2
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from booter.model.refusal import BooterError

MAX_TEMPLATE_BYTES = 1 << 20
MAX_RENDERED = 4 << 20  # This counts characters.
MAX_SECONDS = 2.0  # This counts CPU time.
MAX_NUMBER_BITS = 4096
MIN_SECRET_LENGTH = 4


class TemplateFault(BooterError):
    """Its message starts with the file and, if there is one to blame, the line."""


class _Loader(jinja2.FileSystemLoader):
    def get_source(
        self, environment: jinja2.Environment, template: str
    ) -> tuple[str, str, Callable[[], bool]]:
        file = os.path.join(self.searchpath[0], template)
        if os.path.isfile(file) and os.path.getsize(file) > MAX_TEMPLATE_BYTES:
            raise TemplateFault(f"{file}: larger than the limit of {MAX_TEMPLATE_BYTES >> 20} MiB")
        try:
            return super().get_source(environment, template)
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise TemplateFault(f"{file}, line {line}: not UTF-8 text; save the file as UTF-8") from None


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})  # Each can fill the memory in one step.

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Looks a table's own key up first, so that vars.keys is the operator's and not a method."""
        return (
            obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)
        )

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        for one, times in ((left, right), (right, left)):
            if isinstance(one, Sequence) and isinstance(times, int) and len(one) * times > MAX_RENDERED:
                raise OverflowError(f"longer than the limit of {MAX_RENDERED} characters")
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > MAX_NUMBER_BITS:
                raise OverflowError(f"a number past the limit of {MAX_NUMBER_BITS} bits")
        return super().call_binop(context, operator, left, right)


def _printed(value: object) -> object:
    if value is None:
        raise ValueError("this has no value for this node; test it with {% if %}")
    return value


@lru_cache(maxsize=256)
def _sandbox(directory: Path) -> _Sandbox:
    """Returns a directory's sandbox. It reads a changed file anew, so a mended template needs no reload."""
    return _Sandbox(
        loader=_Loader(directory, encoding="utf-8-sig"),
        undefined=jinja2.StrictUndefined,
        finalize=_printed,
        keep_trailing_newline=True,
        extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"],
    )


def unavailable(why: str) -> object:
    """Returns a value that fails only the templates that use it."""
    return jinja2.StrictUndefined(hint=why)


def render(template: Path, context: Mapping[str, object]) -> str:
    parts, size = [], 0
    try:
        compiled = _sandbox(template.parent).get_template(template.name)
        with _time_limit():
            for part in compiled.generate(context):
                parts.append(part)
                if (size := size + len(part)) > MAX_RENDERED:
                    raise OverflowError(f"it renders to more than the limit of {MAX_RENDERED} characters")
        return "".join(parts).encode().decode()  # A lone surrogate must fail here, and not when sent.
    except TemplateFault:
        raise
    except Exception as error:  # A template can raise whatever Python can.
        cause = _cause_of(error)
        for secret in sorted(_spellings(context.get("vars")), key=len, reverse=True):
            cause = cause.replace(secret, "***")
        raise TemplateFault(f"{_place_of(error, template)}: {cause}") from error


def _spellings(value: object) -> Iterator[str]:
    """Yields each text and number in `vars` as an error may quote it, unless it is too short for a secret."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _spellings(item)
    elif type(value) in (str, int) and len(text := str(value)) >= MIN_SECRET_LENGTH:
        yield from (text, repr(text)[1:-1])


@contextmanager
def _time_limit() -> Iterator[None]:
    """Limits a template's time by tracing it, since a thread cannot be stopped from outside."""
    deadline, before = time.thread_time() + MAX_SECONDS, sys.gettrace()

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if "__jinja_template__" not in frame.f_globals:
            return None
        if event == "line" and time.thread_time() > deadline:
            raise TimeoutError(f"it runs for longer than the limit of {MAX_SECONDS:g} s")
        return trace

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


def _place_of(error: Exception, template: Path) -> str:
    if isinstance(error, jinja2.TemplateSyntaxError):
        return f"{error.filename or template}, line {error.lineno}"
    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if "__jinja_exception__" in frame.f_globals
    ]
    return places[-1] if places else str(template)


def _cause_of(error: Exception) -> str:
    if isinstance(error, jinja2.TemplateNotFound):
        return f"there is no template {error.name}"
    message = error.message if isinstance(error, jinja2.TemplateError) else str(error)
    return (message or type(error).__name__).replace("'dict object' has no attribute", "there is no key")
