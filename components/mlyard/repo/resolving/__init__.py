"""Turn documents into a checked stack."""
