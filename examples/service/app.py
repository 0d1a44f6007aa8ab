"""A multi-tenant search service over the Markdown in `articles/`. See the README beside this."""

import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import uvicorn
from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from semantic_retriever import ALL_ROLES, QueryError, Scope, SemanticIndex

ARTICLES = Path(__file__).parent / "articles"


class User(NamedTuple):
    tenant: str
    roles: tuple[str, ...] = ()


class Question(BaseModel, extra="forbid"):
    query: str
    k: int = Field(3, ge=1, le=20)
    offset: int = Field(0, ge=0, le=200)


def read_articles(folder: Path) -> Iterator[dict[str, Any]]:
    """One tenant's articles. Each subfolder is named after the role that may read it."""
    for file in sorted(folder.glob("*/*.md")):
        role = file.parent.name
        access = {} if role == "everyone" else {"allowed_roles": [role]}
        yield {"_id": f"{role}/{file.stem}", "text": file.read_text(encoding="utf-8"), **access}


def sync_articles(index: SemanticIndex) -> None:
    for folder in filter(Path.is_dir, ARTICLES.iterdir()):
        index.scope(folder.name, ALL_ROLES).sync(read_articles(folder), filter={})


def create_app(index: SemanticIndex, sessions: Mapping[str, User]) -> FastAPI:
    """`sessions` has the signed-in users by their tokens, and never leaves the server."""
    app = FastAPI(title="Help desk search")

    def user_scope(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Scope:
        if (user := sessions.get(bearer.credentials)) is None:
            raise HTTPException(401, "Sign in first.", {"WWW-Authenticate": "Bearer"})
        return index.scope(user.tenant, user.roles, shared=["help-center"]).narrow(read_only=True)

    @app.post("/search")
    def search(question: Question, scope: Annotated[Scope, Depends(user_scope)]) -> list[Any]:
        try:
            hits = scope.search(question.query, question.k, offset=question.offset)
        except QueryError as error:
            raise HTTPException(422, str(error)) from None
        return [
            {"tenant": hit.tenant, "id": hit.id, "headings": hit.headings, "text": hit.text}
            for hit in hits
        ]

    @app.get("/articles/{tenant}/{id:path}")
    def article(tenant: str, id: str, scope: Annotated[Scope, Depends(user_scope)]) -> Any:
        # The path's tenant only chooses among those that the scope reads.
        if not (records := scope.narrow(filter={"tenant_id": tenant}).get([id])):
            raise HTTPException(404, "There is no such article.")
        return {"tenant": tenant, "id": id, "text": records[0].source["text"]}

    return app


def main() -> None:
    users = [User("fernhollow"), User("fernhollow", ("agent",)), User("quillmere")]
    sessions = {secrets.token_urlsafe(16): user for user in users}
    with SemanticIndex() as index:
        sync_articles(index)
        for token, user in sessions.items():
            print(f"# {user}\ncurl 127.0.0.1:8000/search -H 'Authorization: Bearer {token}' \\")
            print("""    --json '{"query": "Can I get my money back?"}'\n""", flush=True)
        uvicorn.run(create_app(index, sessions), host="127.0.0.1", port=8000)


if __name__ == "__main__":
    main()
