import sys

from semantic_retriever.cli import main

sys.exit(main(["mcp", *sys.argv[1:]]))
