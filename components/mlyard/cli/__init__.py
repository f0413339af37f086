"""Parse a command, call the code that does its work, and print. Each imports that code only when it runs."""
