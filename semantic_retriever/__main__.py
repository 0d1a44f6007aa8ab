import sys

from semantic_retriever.cli import main

sys.exit(main())
