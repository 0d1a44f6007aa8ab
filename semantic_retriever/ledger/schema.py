"""The tables of format 1. Callers' text is kept as UTF-8 bytes: PostgreSQL's text has no NUL."""

from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, String, Table

FORMAT = 1

tables = MetaData()


class _Bytes(LargeBinary):
    def bind_processor(self, dialect: Any) -> None:
        """Both drivers take bytes as they are. Wrapping each value slows every bulk write."""


def _key(name: str, kind: Any = BigInteger) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _value(name: str, kind: Any = BigInteger) -> Column[Any]:
    return Column(name, kind, nullable=False)


state = Table(
    "sr_state",
    tables,
    _value("format", Integer),
    _value("revision", String),
    _value("catalog", _Bytes),
)
tenants = Table(
    "sr_tenants",
    tables,
    _key("name", _Bytes),
    _value("key"),
    _value("version"),
    _value("horizon"),
    Index("sr_tenants_by_key", "key", unique=True),
)
# The two roster indexes let a tenant be listed without reading its text or vectors.
documents = Table(
    "sr_documents",
    tables,
    _key("tenant"),
    _key("serial"),
    _value("id", _Bytes),
    Column("parent", _Bytes),
    _value("source", _Bytes),
    Column("attachment", _Bytes),
    Index("sr_documents_by_id", "tenant", "id", unique=True),
    Index("sr_documents_roster", "tenant", "serial", "id"),
)
# Every document has a row in every layer, even one of no passages.
passages = Table(
    "sr_passages",
    tables,
    _key("tenant"),
    _key("serial"),
    _key("layer"),
    _value("size", Integer),
    _value("spans", _Bytes),
    _value("terms", _Bytes),
    Column("whole_terms", _Bytes),
    _value("vectors", _Bytes),
    Index("sr_passages_roster", "tenant", "layer", "serial", "size"),
)
digests = Table(
    "sr_digests",
    tables,
    _key("tenant"),
    _key("serial"),
    _key("digest"),
    Index("sr_digests_by_digest", "tenant", "digest", "serial"),
    sqlite_with_rowid=False,
)
tombstones = Table(
    "sr_tombstones",
    tables,
    _key("tenant"),
    _key("version"),
    _key("serial"),
    _value("size", Integer),
    sqlite_with_rowid=False,
)
cursors = Table(
    "sr_cursors",
    tables,
    _key("collection", String),
    _key("tenant"),
    _value("added"),
    _value("removed"),
    sqlite_with_rowid=False,
)
