"""The genolib command: set up a folder to work in, and turn executed notebooks into reports to hand on."""

import argparse
import shutil
import sys
from pathlib import Path

from genolib.errors import InputError
from genolib.run import page

_PACKAGE = Path(__file__).parent


def init(folder: Path) -> None:
    # A wheel holds the files, and a checkout has them beside the package.
    source = _PACKAGE / "templates" if (_PACKAGE / "templates").exists() else _PACKAGE.parent
    for file in sorted([*source.glob("notebooks/*.ipynb"), *source.glob("params/*.yaml")]):
        target = folder / file.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() or target.is_symlink():
            print(f"Kept {target}")
        else:
            print(f"Wrote {shutil.copyfile(file, target)}")
    print(f"Next, in {folder}: papermill notebooks/02_train_lm.ipynb out.ipynb -f params/lm.yaml")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="genolib", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("init", help="write notebooks/ and params/, keeping files that are there").add_argument(
        "folder", type=Path
    )
    exporting = commands.add_parser("report", help="write NAME.html beside each executed NAME.ipynb, without its code")
    exporting.add_argument("notebooks", type=Path, nargs="+")
    given = parser.parse_args(arguments)
    try:
        if given.command == "init":
            init(given.folder)
        for notebook in getattr(given, "notebooks", ()):
            print(f"Wrote {page.export(notebook)}")
    except InputError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{error.filename or 'genolib'}: {error.strerror}. Check the path and its permissions.")
