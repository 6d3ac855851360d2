"""A node's iPXE script."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from urllib.parse import quote, unquote, urlsplit

from booter.model.platform import Kernel
from booter.model.site import Site
from booter.pxe.placeholders import check_placeholders, fill
from booter.pxe.source import Images

# A failure makes firmware try its next boot device; after a success, UEFI stops in its menu.
LOCAL_SCRIPT = "#!ipxe\necho booter: booting from the local disk\nexit 1\n"


def is_url(image: str) -> bool:
    return "://" in image


def platform_images(name: str | None, cpu: str, site: Site) -> Images:
    """Returns what the script of a site file's platform has a node fetch."""
    if (platform := site.platforms.get(name or "")) and (kernel := platform.kernels.get(cpu)):
        initrds = tuple(own_path(initrd, site) for initrd in kernel.initrd)
        return Images((own_path(kernel.image, site),), initrds)
    return Images()


def own_path(image: str, site: Site) -> str:
    """Turns a URL that leads back to booter into a path under root."""
    base = f"{site.server.url}/"
    return unquote(image.removeprefix(base).partition("?")[0]) if image.startswith(base) else image


def is_script_word(word: str) -> bool:
    """Whether iPXE would take this word for an operator, a comment or a continued line."""
    return word in ("||", "&&", ";") or word.startswith("#") or word.endswith("\\")


def parse_args(text: str) -> str:
    """Puts kernel arguments on one line. Raises ValueError for what iPXE would not hand to the kernel."""
    words = text.split()
    for number, word in enumerate(words, 1):
        if not word.isprintable():
            raise ValueError(f"word {number} has an invisible character; remove it")
        if is_script_word(word):
            raise ValueError(f"iPXE would read word {number} as script, not as a kernel argument; remove it")
    return check_placeholders(" ".join(words))


def chain_script(url: str, values: Mapping[str, str]) -> str:
    return f"#!ipxe\nchain {fill(url, values)}\n"


def kernel_script(kernel: Kernel, own_args: str, values: Mapping[str, str]) -> str:
    args = fill(f"{kernel.args} {own_args}", values).split()

    def url(image: str) -> str:
        return image if is_url(image) else f"{values['server_url']}/{quote(image)}"

    initrds = _name_initrds([url(image) for image in kernel.initrd])
    # Under UEFI the kernel loads each initrd itself, by name, and panics without this argument.
    initrd_args = [f"initrd={name}" for name in initrds]
    other_args = [arg for arg in args if arg not in initrd_args]
    kernel_line = " ".join(["kernel", url(kernel.image), *initrd_args, *other_args])
    return "\n".join(["#!ipxe", kernel_line, *initrds.values(), "boot", ""])


def _name_initrds(urls: list[str]) -> dict[str, str]:
    """Returns each image's name inside iPXE, with the line that loads it under that name."""
    lines: dict[str, str] = {}
    for index, url in enumerate(urls):
        name = PurePosixPath(urlsplit(url).path).name
        if name not in lines and re.fullmatch(r"[\w.+-]+", name):
            lines[name] = f"initrd {url}"
        else:
            lines[f"booter-initrd{index}"] = f"initrd --name booter-initrd{index} {url}"
    return lines
