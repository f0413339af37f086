"""A copy of mlyard that has one more kind."""

import shutil
from pathlib import Path

import mlyard

SOURCE = Path(__file__).with_name("file_server.py")


def package_in(folder):
    """Copy mlyard into the folder, add the kind's file and its entry in the list, and return the PYTHONPATH."""
    kinds = Path(shutil.copytree(Path(mlyard.__file__).parent, folder / "mlyard")) / "kinds"
    shutil.copy(SOURCE, kinds)
    listing = (kinds / "index.py").read_text()
    entry = "from mlyard.kinds.file_server import FileServerKind\n_IN_ORDER.append(FileServerKind())\n"
    (kinds / "index.py").write_text(listing.replace("\nKINDS =", f"\n{entry}KINDS ="))
    return str(folder)
