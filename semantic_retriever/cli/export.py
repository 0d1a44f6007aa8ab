"""The `export` command."""

import sys
from contextlib import nullcontext
from pathlib import Path

from semantic_retriever.adapters.tool import json_line
from semantic_retriever.cli.embeddings import dump_embeddings, dump_models, object_fields
from semantic_retriever.cli.lines import MAPPING_KEY, MODELS_KEY, line_of
from semantic_retriever.cli.options import CommandError, Location, open_existing
from semantic_retriever.cli.terminal import counted, note
from semantic_retriever.documents import Json
from semantic_retriever.errors import brief
from semantic_retriever.search.listing import with_passages


def export(location: Location, *, output: Path | None, tenant: str | None) -> None:
    """Write JSON Lines that ingest reads back.

    The first line holds the mapping. Restricted documents are included, and so
    are the vectors that ingest could not make again.

    Example:
      semantic-retriever export ./helpdesk -o helpdesk.jsonl
    """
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
                for record, passages in with_passages(index._engine, name, object_fields(catalog)):
                    embeddings = dump_embeddings(record, passages, catalog)
                    print(json_line(line_of(record, name, embeddings)), file=file)
                    count += 1
    note(f"Exported {counted(count, 'document')}.")
