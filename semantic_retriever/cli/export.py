"""The `export` command."""

import re
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from semantic_retriever.adapters.tool import json_line
from semantic_retriever.cli.embeddings import dump_embeddings, dump_models, object_fields
from semantic_retriever.cli.lines import MAPPING_KEY, MODELS_KEY, line_of
from semantic_retriever.cli.options import CommandError, Location, open_existing
from semantic_retriever.cli.terminal import counted, note
from semantic_retriever.documents import ROLES_KEY, Json
from semantic_retriever.errors import brief
from semantic_retriever.schema.catalog import Catalog
from semantic_retriever.schema.validation import misspelt_access_keys
from semantic_retriever.search.listing import with_passages

_INDEX_FILES = re.compile(
    r"ledger\.sqlite.*|segments|chroma(\.(address|id|lock|seal))?", re.IGNORECASE
)


def export(location: Location, *, output: Path | None, tenant: str | None) -> None:
    """Write JSON Lines that ingest reads back.

    The first line holds the mapping. Restricted documents are included, and so
    are the vectors that ingest could not make again.

    Example:
      semantic-retriever export ./helpdesk -o helpdesk.jsonl
    """
    if output and _is_index_file(output, location):
        raise CommandError(f"{output}: this belongs to the index. Export to another file.")
    misspelt: Counter[str] = Counter()
    with open_existing(location) as index:
        tenants, count = index.tenants(), 0
        if tenant is not None and tenant not in tenants:
            raise CommandError(f"There is no tenant {brief(tenant)} among {brief(tenants)}.")
        catalog = index._engine.ledger.catalog()
        header: Json = {MAPPING_KEY: {"mappings": index.mapping, "settings": index.settings}}
        if models := dump_models(catalog):
            header[MODELS_KEY] = models
        target = output.open("w", encoding="utf-8") if output else nullcontext(sys.stdout)
        with target as file:
            print(json_line(header), file=file)
            for name in [tenant] if tenant else tenants:
                for record, passages, _ in with_passages(
                    index._engine, name, object_fields(catalog)
                ):
                    embeddings = dump_embeddings(record, passages, catalog)
                    print(json_line(line_of(record, name, embeddings)), file=file)
                    misspelt.update(_misspelt_roles(record.source, catalog))
                    count += 1
    for path, holders in misspelt.items():
        note(
            f"warning: ingest will refuse {counted(holders, 'document')} for the key "
            f"{brief(path)}, which restricts nothing. Edit the export first. To restrict them, "
            f"make it a top-level {ROLES_KEY!r}. To keep them open, rename the key, or add "
            f'{json_line(path)}: {{"type": "keyword"}} to the properties on the first line.'
        )
    note(f"Exported {counted(count, 'document')}.")


def _is_index_file(output: Path, location: Location) -> bool:
    folder, path = Path(location.folder).expanduser().resolve(), output.resolve()
    return any(
        _INDEX_FILES.fullmatch(place.name) and place.parent == folder
        for place in (path, *path.parents)
    )


def _misspelt_roles(source: Json, catalog: Catalog) -> set[str]:
    """Earlier versions stored such keys. One for the tenant is settled by the line's `_tenant`."""
    return {path for path, _ in misspelt_access_keys(source, catalog, scoped=True)}
