"""The `semantic-retriever` command."""

import io
import os
import sys
from collections.abc import Sequence

from semantic_retriever.cli.options import CommandError, Location
from semantic_retriever.cli.parser import parser
from semantic_retriever.cli.terminal import in_command_terms, note
from semantic_retriever.errors import SemanticRetrieverError

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 when done, 1 after an error. Bad usage exits with 2."""
    options = vars(parser().parse_args(argv))
    command = options.pop("run")
    location = Location(options.pop("index"), options.pop("database_url"), options.pop("chroma"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        command(location, **options)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (CommandError, SemanticRetrieverError, OSError) as error:
        note(f"error: {in_command_terms(error)}")
        return 1
    except KeyboardInterrupt:
        note("Interrupted. Run the command again to finish.")
        return 130
    return 0
