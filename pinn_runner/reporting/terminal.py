"""Printing to a terminal whose encoding may lack some characters."""

import sys


def print_message(text: str) -> None:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
