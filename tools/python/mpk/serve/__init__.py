"""`mpk serve`: OpenAI's HTTP API over an `mpk.LLM`. It needs the extra `mpk[serve]`."""
