"""`python -m semantic_retriever_mcp` is short for `python -m semantic_retriever mcp`."""

import runpy
import sys

sys.argv.insert(1, "mcp")
runpy.run_module("semantic_retriever", run_name="__main__")
