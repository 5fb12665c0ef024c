import sys

from tfmetal_compat.cli import main

sys.exit(main())
