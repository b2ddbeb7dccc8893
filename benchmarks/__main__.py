"""Runs the benchmarks on the device that JAX finds, and writes their tables into docs/speed.md."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import platform_name

_ROOT = Path(__file__).parent.parent
SECTIONS = (
    *("chamfer", "neighbours", "ssmp", "wga_swin", "realpoint3d"),
    *("commands", "input", "prepare", "full_size", "presets"),
)


def measured(section: str) -> str | None:
    """Its tables, from a process of its own, or None if it fails."""
    command, lines = [sys.executable, "-m", f"benchmarks.{section}"], []
    with subprocess.Popen(command, cwd=_ROOT, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    return None if process.returncode else "".join(lines).strip()


def with_tables(page: str, section: str, platform: str, tables: str) -> str:
    """Replaces the section's tables for this kind of device, and keeps those for the others."""
    start, end = f"<!-- {section} on {platform} -->\n", f"<!-- end of {section} -->"
    block = f"{start}\n{tables}\n\n"
    own = re.compile(f"{re.escape(start)}.*?(?=<!-- )", re.DOTALL)
    return own.sub(lambda _: block, page) if start in page else page.replace(end, block + end)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)} (all)")
    parser.add_argument("--page", type=Path, default=_ROOT / "docs" / "speed.md", help="to update")
    arguments, failed = parser.parse_args(), []
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section is called {', '.join(sorted(unknown))}")
    for section in arguments.sections or SECTIONS:
        print(f"\n## {section}", flush=True)
        if (tables := measured(section)) is None:
            failed.append(section)
            continue
        page = arguments.page.read_text(encoding="utf-8")
        arguments.page.write_text(with_tables(page, section, platform_name(), tables), "utf-8")
    if failed:
        print(f"These failed, and keep their old tables: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
