"""What runs inside users' pods. Each module is shipped as a file, and needs only Python 3.8's standard library."""
