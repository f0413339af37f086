"""The read-only web page of one stack."""
