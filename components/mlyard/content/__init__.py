"""Read the files that specs ship or build from, as Git sees them."""
