"""The `semantic-retriever` command."""

import io
import logging
import os
import sys
from collections.abc import Sequence

import click

from semantic_retriever import SemanticRetrieverError
from semantic_retriever.cli import changing, reading  # noqa: F401  # They add the commands.
from semantic_retriever.cli.options import commands
from semantic_retriever.cli.terminal import Notes, note

__all__ = ["commands", "main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 when done, 1 after an error. Bad usage exits with 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    log = logging.getLogger("semantic_retriever")
    log.addHandler(notes := Notes(logging.WARNING))
    try:
        arguments = list(sys.argv[1:] if argv is None else argv)
        with commands.make_context(commands.name, arguments) as context:
            commands.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        sys.exit(done.exit_code)
    except click.UsageError as error:
        error.show()
        sys.exit(2)
    except BrokenPipeError:  # As after `| head`. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (click.ClickException, SemanticRetrieverError, OSError, ImportError) as error:
        note(" ".join([f"error: {error}", *getattr(error, "__notes__", ())]))
        return 1
    except KeyboardInterrupt:
        note("Interrupted. Run the command again to finish.")
        return 130
    finally:
        log.removeHandler(notes)
    return 0
