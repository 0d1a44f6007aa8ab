"""What the LangChain and LlamaIndex stores share, so that each reads what the other wrote."""
