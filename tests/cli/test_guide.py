import re
import shlex

from langchain_chroma import Chroma

from tests.cli.test_import_chroma import client
from tests.test_docs import ROOT


def test_the_commands_of_the_guide_run(run, write, encoder):
    write("articles.jsonl", {"_id": "a", "text": "refund", "team": "tax", "status": "draft"})
    write("manuals/a.md", "---\nallowed_roles: [contractor]\n---\nrefund window")
    for folder in ("runbooks", "guides"):
        write(f"{folder}/a.md", "refund")
    with client() as old:
        Chroma("articles", encoder, client=old).add_texts(["refund"])
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/cli.md").read_text(), re.DOTALL)
    script = "".join(blocks).replace("\\\n", "").replace("./chroma_db", "old")
    for program, command, *arguments in map(shlex.split, script.splitlines()):
        outcome = run(command, *arguments)
        assert program == "semantic-retriever" and (outcome.out or command == "export")
        assert not re.search("No hits| 0 documents\\.", outcome.out)
