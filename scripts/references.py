"""Writes docs/api.md and docs/commands.md from the code: python scripts/references.py"""

import ast
import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

import click

from semantic_retriever.cli import commands

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "<!-- Written by scripts/references.py. Change the code, and run that again. -->"
#: The public packages, each with the page that explains it.
PACKAGES = {
    "semantic_retriever": "tenancy.md",
    "langchain_semantic_retriever": "langchain.md",
    "llama_index.vector_stores.semantic_retriever": "llamaindex.md",
    "semantic_retriever_mcp": "mcp.md",
}
#: Members of public classes that only the library uses.
INTERNAL = {
    "Scope.__init__",
    *(f"Files.{name}" for name in ("files", "prefix", "items", "peek", "use_mapping")),
    "ModelError.embedded",
    "TransformerEncoder.window",
    "TransformerEncoder.with_format_1_prefixes",
}
Function = ast.FunctionDef | ast.AsyncFunctionDef


def pages() -> dict[Path, str]:
    parts = {"api.md": api_reference(), "commands.md": command_reference()}
    return {
        ROOT / "docs" / name: "\n\n".join(filter(None, blocks)) + "\n"
        for name, blocks in parts.items()
    }


def table(header: list[str], rows: list[list[str]]) -> str:
    cells = [header, ["---"] * len(header), *rows] if rows else []
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in cells)
    return "\n".join(f"| {line} |" for line in lines)


def command_reference() -> Iterator[str]:
    yield from ("# Commands", NOTICE)
    yield "The [guide](cli.md) shows how they fit together. `--help` prints the same as this page."
    named = sorted(commands.commands.items())
    helps = {name: inspect.cleandoc(command.help) for name, command in named}
    summaries = [[f"[`{name}`](#{name})", text.split("\n")[0]] for name, text in helps.items()]
    yield table(["Command", "Does"], summaries)
    options = {name: option_rows(command) for name, command in named}
    common = [row for row in options["info"] if all(row in rows for rows in options.values())]
    yield table(["Every command takes", "Meaning"], [["`INDEX`", "The index's folder."], *common])
    for name, command in named:
        arguments = [own for own in command.params if isinstance(own, click.Argument)]
        usage = " ".join([name, *(own.human_readable_name for own in arguments)])
        example = command.epilog.splitlines()[-1].strip()
        yield from (f"## {name}", f"`{usage}`: {helps[name]}", f"```sh\n{example}\n```")
        yield table(["Option", "Meaning"], [row for row in options[name] if row not in common])


def option_rows(command: click.Command) -> list[list[str]]:
    rows = []
    for option in command.params:
        if isinstance(option, click.Option):
            usage = option.get_help_record(click.Context(command))[0]
            rows.append(
                [f"`{usage}`", re.sub(r"--[a-z-]+|\$[A-Z_]+|\{.*\}", r"`\g<0>`", option.help)]
            )
    return rows


def api_reference() -> Iterator[str]:
    yield from ("# API reference", NOTICE)
    yield "These are all of the public names. The [recipes](recipes.md) show them at work."
    blocks = []
    for name, guide in PACKAGES.items():
        package = import_module(name)
        names = ", ".join(f"`{member}`" for member in package.__all__)
        blocks += [f"## {name}", f"It exports {names}. See also [the guide]({guide})."]
        for member in members(package):
            blocks += definition(ast.parse(inspect.getsource(member)).body[0], member)
    yield from blocks
    signatures = "\n".join(block for block in blocks if block.startswith("```"))
    yield from ("## Types in the signatures", table(["Name", "Stands for"], aliases(signatures)))


def members(package: ModuleType) -> list[object]:
    """Classes and functions. The handles come first, and the errors last."""
    found = filter(callable, (getattr(package, name) for name in package.__all__))
    return sorted(
        found,
        key=lambda member: (
            member.__name__.endswith("Error"),
            {"SemanticIndex": 0, "Scope": 1, "SemanticRetrieverError": 0}.get(member.__name__, 2),
        ),
    )


def definition(node: ast.ClassDef | Function, member: object) -> Iterator[str]:
    """Signatures come from the source, where types still have their short names."""
    yield f"### {node.name}"
    if isinstance(node, Function):
        yield from (f"```py\n{signature(node.name, node)}\n```", *docstring(node))
        return
    bases = ", ".join(map(ast.unparse, node.bases))
    lines, methods = [f"class {node.name}({bases})" if bases else f"class {node.name}"], {}
    for child in node.body:
        if isinstance(child, Function) and f"{node.name}.{child.name}" not in INTERNAL:
            methods[child.name] = child
        elif isinstance(child, ast.AnnAssign):
            name = ast.unparse(child.target)
            if not name.startswith("_") and f"{node.name}.{name}" not in INTERNAL:
                lines.append("    " + re.sub(r"field\(default=(\w+).*", r"\1", ast.unparse(child)))
    if "__init__" in methods:
        lines += ["", signature(node.name, methods["__init__"])]
    yield from ("```py\n{}\n```".format("\n".join(lines)), *docstring(node))
    for name, method in methods.items():
        frameworks_own = any(hasattr(base, name) for base in member.__bases__)
        if not name.startswith("_") and (ast.get_docstring(method) or not frameworks_own):
            yield f"#### {node.name}.{name}"
            yield from (f"```py\n{signature(name, method)}\n```", *docstring(method))


def signature(name: str, node: Function) -> str:
    returns = ast.unparse(node.returns)
    if {"property", "cached_property"} & set(map(ast.unparse, node.decorator_list)):
        return f"{name}: {returns}"
    listed = re.sub(r"^(self|cls)(, |$)", "", plain(ast.unparse(node.args))).replace("=", " = ")
    start = f"async {name}" if isinstance(node, ast.AsyncFunctionDef) else name
    end = "" if node.name == "__init__" else f" -> {returns}"
    if len(line := f"{start}({listed}){end}") <= 100:
        return line
    parameters = re.split(r", (?=\*|/|\w+: )", listed)
    return "\n".join([f"{start}(", *(f"    {parameter}," for parameter in parameters), f"){end}"])


def plain(source: str) -> str:
    return re.sub(r"Literal\[Marker\.(\w+)\]", r"\1", source)


def docstring(node: ast.ClassDef | Function) -> tuple[str, str]:
    """The prose, and a table of what stands under "Args:"."""
    prose, _, arguments = (ast.get_docstring(node) or "").partition("\n\nArgs:\n")
    pairs = re.findall(r"^ {4}(\S.*?): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
    rows = [[f"`{name}`", " ".join(meaning.split())] for name, meaning in pairs]
    return prose, table(["Argument", "Meaning"], rows)


def aliases(signatures: str) -> list[list[str]]:
    """The library's type aliases that the signatures use, directly or through another."""
    defined = {}
    for file in sorted(
        [*ROOT.glob("integrations/**/*.py"), *ROOT.glob("semantic_retriever/**/*.py")]
    ):
        source = plain(file.read_text("utf-8"))
        defined |= re.findall(r"^([A-Z][a-z]\w+) = (.+)", source, re.MULTILINE)
    used: set[str] = set()
    while new := (defined.keys() & re.findall(r"\w+", signatures)) - used:
        used |= new
        signatures = " ".join(defined[name] for name in new)
    return [[f"`{name}`", f"`{defined[name]}`"] for name in sorted(used)]


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
