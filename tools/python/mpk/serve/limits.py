"""What one request may hold. docs/serving.md states these."""

BODY_BYTES = 4 << 20
SCHEMA_BYTES = 256 << 10  # For the tools, and for a constraint.
CHOICES = 128  # Prompts times n.
STOP_STRINGS = 32
STOP_CHARACTERS = 256
TOP_LOGPROBS = 20
