"""Show one stack on a read-only web page."""
