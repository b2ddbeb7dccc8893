"""Spares training on a Linux CPU its page faults.

XLA allocates a step's workspace anew for every step, and touching it 4 kB at a time can take a
third of the step. glibc 2.35 and later can ask for huge pages, but only from a process's start.
"""

import os
import sys

HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def restart_with_huge_pages() -> None:
    """Replaces this process with the same command, unless the user has set glibc's options."""
    arguments = sys.argv[1:]
    # In a notebook's `%run` the process is the kernel, which must live on.
    owns_process = sys.orig_argv[len(sys.orig_argv) - len(arguments) :] == arguments
    if sys.platform == "linux" and owns_process and os.environ.keys().isdisjoint(HUGE_PAGES):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | HUGE_PAGES)
