"""Checks that an installed copy is whole. Run it outside the checkout, after `demo`."""

import sys
from pathlib import Path

import tfmetal_compat

CHECKOUT = Path(__file__).resolve().parent.parent


def main() -> None:
    installed = Path(tfmetal_compat.__file__).parent
    if installed == CHECKOUT / "tfmetal_compat":
        sys.exit("This is the checkout, not an installed copy.")
    places = {
        CHECKOUT / "tfmetal_compat": installed,
        CHECKOUT / "kernels": installed / "native/kernels",
    }
    missing = [
        str(path)
        for source, target in places.items()
        for path in source.rglob("*")
        if path.is_file()
        and "__pycache__" not in path.parts
        and not (target / path.relative_to(source)).is_file()
    ]
    if missing:
        sys.exit(f"Not installed: {', '.join(missing)}")


if __name__ == "__main__":
    main()
