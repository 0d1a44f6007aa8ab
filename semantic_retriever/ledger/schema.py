"""The tables of format 3, in SQL that SQLite and PostgreSQL both read.

Callers' text is kept as UTF-8 bytes, since PostgreSQL's text cannot hold NUL.

Rows of documents, edits and passages are appended and emptied but never grow, and their indexes
hold nothing but numbers. SQLite then never moves their bytes, which would leave copies in the
unused parts of its pages, and so `secure_delete` is enough to erase them. An emptied row is a
tombstone.
"""

FORMAT = 3

# `moved` is set once rows have been removed, after which erasing takes a rewrite of the file.
CREATE_STATE = "CREATE TABLE sr_state (format INTEGER, revision TEXT, catalog BYTEA, moved INTEGER)"
TABLES = {
    "sr_tenants": """
        name BYTEA PRIMARY KEY, key BIGINT UNIQUE, version BIGINT, horizon BIGINT,
        size BIGINT, checksum BIGINT""",
    # `deleted` is the tenant's version that deleted the row, and `weight` counts bytes. `whole` is
    # the hash of the name of what the document is a part of, and `revoked` lists the roles that
    # `update` took away.
    "sr_documents": """
        tenant BIGINT, serial BIGINT, deleted BIGINT, id_hash BIGINT, whole BIGINT, weight BIGINT,
        id BYTEA, parent BYTEA, origin BYTEA, revoked BYTEA, source BYTEA, attachment BYTEA,
        PRIMARY KEY (tenant, serial)""",
    # `update` leaves a document's row alone, and lays `metadata` and `revoked` over it. The
    # `serials` that got the same values share one edit. `users` counts those that still have it.
    "sr_edits": """
        tenant BIGINT, edit BIGINT, users BIGINT, serials BYTEA, metadata BYTEA, revoked BYTEA,
        PRIMARY KEY (tenant, edit)""",
    # A document's latest edit. It has the document's `whole` only if that edit has `revoked`.
    "sr_edited": """
        tenant BIGINT, serial BIGINT, edit BIGINT, whole BIGINT, PRIMARY KEY (tenant, serial)""",
    # Every document has a row for each semantic field, even if it has no passages there.
    "sr_passages": """
        tenant BIGINT, serial BIGINT, field BIGINT, size INTEGER, checksum BIGINT,
        spans BYTEA, vectors BYTEA, PRIMARY KEY (tenant, serial, field)""",
    # The roles of a whole that was deleted to make way for its next version, until that is written.
    "sr_kept_roles": """
        tenant BIGINT, whole BIGINT, allowed BYTEA, revoked BYTEA, PRIMARY KEY (tenant, whole)""",
    "sr_placements": """
        store TEXT, field BIGINT, tenant BIGINT, collection TEXT, upto BIGINT, sent BIGINT,
        live BIGINT, size BIGINT, day BIGINT, PRIMARY KEY (store, field, tenant)""",
}
INDEXES = [
    "sr_by_id ON sr_documents (tenant, id_hash, serial) WHERE deleted IS NULL",
    "sr_by_whole ON sr_documents (tenant, whole, serial) WHERE whole IS NOT NULL",
    "sr_revoked ON sr_documents (tenant, whole) WHERE revoked IS NOT NULL",
    "sr_revoked_by_edit ON sr_edited (tenant, whole) WHERE whole IS NOT NULL",
    "sr_unused_edits ON sr_edits (tenant, edit) WHERE users = 0",
    "sr_tombstones_by_version ON sr_documents (tenant, deleted, serial) WHERE deleted IS NOT NULL",
    "sr_by_collection ON sr_placements (collection)",
]
CREATE = [
    *(f"CREATE TABLE IF NOT EXISTS {name} ({columns})" for name, columns in TABLES.items()),
    *(f"CREATE INDEX IF NOT EXISTS {index}" for index in INDEXES),
]

#: One parameter, a JSON list of integers, as a table and as a test. PostgreSQL gets its own forms.
EACH = "json_each(?)"
AMONG = f"IN (SELECT value FROM {EACH})"
